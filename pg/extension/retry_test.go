package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// exhaust fails an event through all its retries.
func (r *rig) exhaust(id int64, retries int) {
	r.t.Helper()
	for range retries {
		r.process(id, "retry_scheduled")
		id = r.hasten(r.retryOf(id))
	}
	r.process(id, "error")
}

// Notes each retry's delay before hasten() removes it.
const noteDelays = `CREATE TABLE delays (retry integer, delay interval);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
	    'BEGIN INSERT INTO public.delays VALUES (NEW.retry_count, NEW.run_at - NEW.queued_at); RETURN NULL; END';
	GRANT ALL ON delays TO PUBLIC;
	CREATE TRIGGER note AFTER INSERT ON pgrelay.queue FOR EACH ROW WHEN (NEW.retry_count > 0) EXECUTE FUNCTION note()`

func TestRetryChain(t *testing.T) {
	r := newRig(t, noteDelays, `SELECT pgrelay.update('c', max_retries := 4)`)
	r.exhaust(r.notify(`'c', 'raise 40P01', p_expire_at := '2100-01-01', p_key := 'k'`), 4)
	r.ran()
	r.want(`SELECT delay FROM delays ORDER BY retry`, "00:00:03", "00:00:05", "00:00:10", "00:00:10")
	r.want(`SELECT DISTINCT payload, event_key, expire_at::date, first_id = min(id) OVER () FROM pgrelay.queue`, "raise 40P01|k|2100-01-01|t")
	r.want(`SELECT l.retry_count, status, error = 'retry_id=' || next.id, error IS NULL, elapsed_ms IS NULL, sqlstate, detail
		FROM pgrelay.log l LEFT JOIN pgrelay.queue next ON next.parent_id = l.queue_id ORDER BY l.id`,
		"0|retry_scheduled|t|f|t|40P01|boom", "1|retry_scheduled|t|f|t|40P01|boom", "2|retry_scheduled|t|f|t|40P01|boom",
		"3|retry_scheduled|t|f|t|40P01|boom", "4|max_retries_exceeded||t|f|40P01|boom")
}

func TestConflictWithoutRetries(t *testing.T) {
	r := newRig(t)
	r.process(r.notify(`'c', 'raise 40001'`), "error")
	r.want(loggedOutcomes, "max_retries_exceeded||t|40001|boom")
}

func TestRetryDelaysRepeatTheLastWithJitter(t *testing.T) {
	r := newRig(t, noteDelays, `SELECT pgrelay.update('c', max_retries := 4), pgrelay.configure('c', p_retry_delays := '{0,1 min,1 h}')`)
	r.exhaust(r.notify(`'c', 'raise 40001'`), 4)
	r.want(`SELECT delay BETWEEN base AND base * 1.1 FROM delays JOIN unnest('{0,1 min,1 h,1 h}'::interval[]) WITH ORDINALITY u(base, retry) USING (retry)`,
		"t", "t", "t", "t")
	r.want(`SELECT count(DISTINCT delay) FROM delays`, "4")
}

func TestRetryOnAddsCodesAndClasses(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1), pgrelay.configure('c', p_retry_on := '{55p03,08}')`)
	for code, outcome := range map[string]string{"55P03": "retry_scheduled", "08006": "retry_scheduled", "40001": "retry_scheduled", "55000": "error"} {
		r.process(r.notify(`'c', 'raise `+code+`'`), outcome)
	}
}

func TestRetryExpires(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1)`)
	id := r.notify(`'c', 'raise 40001', p_expire_at := '2100-01-01'`)
	r.process(id, "retry_scheduled")
	r.do(`UPDATE pgrelay.queue SET expire_at = expire_at - interval '100 years'`)
	r.process(r.hasten(r.retryOf(id)), "expired")
}

func TestOnFailureHearsOfFinalFailuresOnly(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('alerts', 'SELECT 1'), pgrelay.update('c', max_retries := 1), pgrelay.configure('c', p_on_failure := 'alerts')`)
	r.process(r.notify(`'c', 'fine'`), "ok")
	r.process(r.notify(`'c', p_expire_at := now()`), "expired")
	r.exhaust(r.notify(`'c', 'raise 40001'`), 1)
	r.process(r.notify(`'c', 'raise 22012' || repeat('"', 70000)`), "error")
	r.want(`SELECT j->>'channel', j->>'status', j->>'sqlstate', j->>'detail', j->'retry_count', length(j->>'payload'), j->'payload_truncated',
		    j->'id' = to_jsonb(l.queue_id::text) AND j->'first_id' = to_jsonb(l.first_id::text)
		FROM pgrelay.waiting('alerts') w, CAST(w.payload AS jsonb) j JOIN pgrelay.log l ON l.id = (j->>'log_id')::bigint ORDER BY w.id`,
		"c|max_retries_exceeded|40001|boom|1|11|false|t", "c|error|22012|boom|0|65536|true|t")

	r.do(`SELECT pgrelay.disable('alerts')`)
	r.process(r.notify(`'c', 'raise 22012'`), "error")
	assert.Len(t, r.Lines(t, `SELECT id FROM pgrelay.waiting('alerts')`), 2)
}
