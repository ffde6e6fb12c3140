package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestQueueStats(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('Pinned', 'SELECT 1', p_node_restricted := true), pgrelay.register('gone', 'SELECT 1')`)
	r.want(`SELECT * FROM pgrelay.queue_stats()`)
	r.do(`INSERT INTO pgrelay.log (channel, status, queue_id, actioned_at) SELECT 'C', s, 1, now() - interval '1 hour' FROM unnest(
		'{ok,ok,expired,error,invalid,unsupported_action_type,max_retries_exceeded,post_process_error,retry_scheduled,cancelled}'::text[]) s`)
	r.do(`SELECT pgrelay.notify('c', '', 'infinity'), pgrelay.notify('pinned'), pgrelay.notify('pinned'), pgrelay.notify('gone'), pgrelay.unregister('gone')`)
	const columns = `SELECT action_type, channel, pending, future, pending_restricted, oldest_pending >= '0', processed, expired, errors FROM `
	r.want(columns+`pgrelay.queue_stats(120, 'anything')`, "sql|Pinned|2|0|2|t|0|0|0", "sql|c|0|1|0||2|1|5", "|gone|1|0|0|t|0|0|0")
	r.want(columns+`pgrelay.queue_stats(59, ' Count')`, "sql|Pinned|2|0|2|t|0|0|0", "|gone|1|0|0|t|0|0|0", "sql|c|0|1|0||0|0|0")
	r.refuses("22023", "0 to", `pgrelay.queue_stats(-1)`)
}

func TestOldestPendingCountsFromWhenTheEventFellDue(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.notify('c', '', '2001-01-01')`)
	const hours = `SELECT floor(extract(epoch FROM oldest_pending) / 3600) FROM pgrelay.queue_stats()`
	r.want(hours, "0")
	r.do(`UPDATE pgrelay.queue SET queued_at = now() - interval '9 hours', run_at = now() - interval '2 hours'`)
	r.want(hours, "2")
}

func TestHistory(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('d', 'SELECT 1')`, `SELECT pgrelay.notify_many('c', '{old,raise 22012,new}')`, `SELECT pgrelay.notify('d', 'other')`)
	r.drain()
	r.do(`UPDATE pgrelay.log SET actioned_at = '2001-01-01' WHERE payload = 'old'; SELECT pgrelay.unregister('d')`)
	r.want(`SELECT payload FROM pgrelay.history()`, "other", "new", "raise 22012", "old")
	r.want(`SELECT payload FROM pgrelay.history(' D ')`, "other")
	r.want(`SELECT sqlstate, detail FROM pgrelay.history('c', ' Error')`, "22012|boom")
	r.want(`SELECT payload FROM pgrelay.history('c', 'ok', '2002-01-01')`, "new")
	r.want(`SELECT payload FROM pgrelay.history(p_limit := 1)`, "other")
	r.refuses("22023", "ok, error", `pgrelay.history(p_status := 'failed')`)
	r.refuses("22023", "0 to", `pgrelay.history(p_limit := -1)`)
}

func TestWaitingAndRunning(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('d', 'SELECT 1'), pgrelay.notify('c', 'tomorrow', now() + '1 day')`)
	first := r.notify(`'c', 'first'`)
	r.notify(`'d', 'second'`)
	r.notify(`'c', 'third'`)
	r.want(`SELECT payload FROM pgrelay.waiting()`, "first", "second", "third", "tomorrow")
	r.want(`SELECT payload FROM pgrelay.waiting('C', 2)`, "first", "third")
	r.refuses("22023", "0 to", `pgrelay.waiting(p_limit := -1)`)

	worker, monitor := r.begin(), r.Connect(t, r.NewRole(t, "monitor", "monitor"))
	r.processIn(worker, first, "ok")
	r.notifyIn(r.begin(), `'c', 'third', p_deduplicate := true`)
	assert.Equal(t, []string{"t|t|c|first|t"}, monitor.Lines(t,
		`SELECT id = $1, pid = $2, channel, payload, running_for BETWEEN '0' AND '1 hour' FROM pgrelay.running()`, first, worker.PID()))
	r.want(`SELECT payload FROM pgrelay.waiting()`, "second", "third", "tomorrow")
	worker.Exec(t, "COMMIT")
	r.want(`SELECT id FROM pgrelay.running()`)
}

func TestRunningShowsAWholeBatch(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.configure('c', p_batch_size := 3)`)
	ids := pgtest.Column[int64](t, r, `SELECT pgrelay.notify_many('c', '{a,b,c,d}')`)
	key := pgtest.Value[int64](t, r, `SELECT channel_key FROM pgrelay.get('c')`)
	r.begin().Exec(t, `SELECT pgrelay._relay_run_batch($1, $2, 3, 'single', NULL, 'public')`, key, ids[:3])
	r.want(`SELECT payload FROM pgrelay.running()`, "a", "b", "c")
	r.want(`SELECT payload FROM pgrelay.waiting()`, "d")
}

func TestProcessorIsListedWhileItHoldsItsSlot(t *testing.T) {
	r := newRig(t)
	const listed = `SELECT instance, hostname, version, mode, workers FROM pgrelay.list_processors()`
	for _, host := range []string{"a.example.com", "b.example.com"} {
		s := r.Connect(t, pgtest.Relay)
		s.Exec(t, `SELECT pg_advisory_lock(19680305, 3), pgrelay._relay_announce(3, $1, '1.3.0', 'single', 4)`, host)
		r.want(listed, "3|"+host+"|1.3.0|single|4")
		s.Exec(t, `SELECT pg_advisory_unlock_all()`)
		r.want(listed)
	}
}
