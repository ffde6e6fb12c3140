package extension_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/extension"
	"pg_relay/pg/pgtest"
)

// buffersOf counts the pages of pg_relay's tables and indexes that the statements touch, deferred triggers included.
func (r *rig) buffersOf(sql string) float64 {
	r.t.Helper()
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::float8 FROM pg_class WHERE relnamespace = 'pgrelay'::regnamespace`
	r.do("BEGIN")
	before := pgtest.Value[float64](r.t, r, read)
	r.do(sql + "; SET CONSTRAINTS ALL IMMEDIATE")
	after := pgtest.Value[float64](r.t, r, read)
	r.do("COMMIT")
	return after - before
}

const fireAll = `DO $$ BEGIN WHILE pgrelay._relay_fire_schedules('single') <= now() LOOP END LOOP; END $$`

func TestATickCostsTheSameAmongManySchedules(t *testing.T) {
	r := newRig(t)
	// A pass that runs out of time leaves schedules to be read again, so a busy machine would add to the cost.
	fireDue := pgtest.Value[string](t, r, `SELECT pg_get_functiondef('pgrelay._fire_due'::regproc)`)
	require.Contains(t, fireDue, "'250 ms'")
	r.do(strings.Replace(fireDue, "'250 ms'", "'1 hour'", 1))
	perTick := func(n int) float64 {
		r.do(`SELECT pgrelay.schedule('job' || n, '366 days', 'c') FROM generate_series(1, $1::int) n`, n)
		r.do(`DELETE FROM pgrelay.queue`)
		oweTicks(t, r.DB)
		cost := r.buffersOf(fireAll)
		r.want(`SELECT count(*) FROM pgrelay.queue`, fmt.Sprint(n))
		return cost / float64(n)
	}
	few := perTick(500)
	assert.Less(t, perTick(2500), 1.5*few)

	r.do(`VACUUM pgrelay.agenda`)
	r.want(`SELECT count(*) FROM pgrelay.agenda`, "2500")
	assert.Less(t, r.buffersOf(fireAll), 30.0, "nothing is due")
	r.do(`UPDATE pgrelay.schedule_progress SET next_run_at = now() WHERE revision = (SELECT revision FROM pgrelay.schedules WHERE name = 'job7')`)
	assert.Less(t, r.buffersOf(fireAll), 150.0, "one is due")
	r.want(`SELECT count(*) FROM pgrelay.queue`, "2501")
}

func TestFailingTicksStayWithinTheSubtransactionCache(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.schedule('job' || n, '366 days', 'c', (n % 40)::text) FROM generate_series(1, 200) n;
		ALTER TABLE pgrelay.queue ADD CHECK (payload <> '0')`)
	oweTicks(t, r.DB)
	r.do(`SELECT pgrelay._relay_fire_schedules('single')`)
	r.want(`SELECT count(DISTINCT xmin::text) BETWEEN 1 AND 62 FROM pgrelay.queue`, "t")
	r.do(fireAll)
	r.want(`SELECT count(last_run_at), count(last_error) FROM pgrelay.list_schedules()`, "195|5")
}

func TestSchedulesThatReplicationBringsAreFired(t *testing.T) {
	r := newRig(t, `BEGIN; SET LOCAL session_replication_role = replica;
		INSERT INTO pgrelay.schedules (name, cron, timezone, channel, payload, first_run_at) VALUES ('job', '@daily', 'UTC', 'c', 'tick', now());
		COMMIT`, fireAll)
	r.want(`SELECT payload FROM pgrelay.queue`, "tick")
}

func TestSchedulesOfTheLastReleaseAreFired(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.Shared(t).NewDB(t, pgtest.Plain|pgtest.Released), `SELECT pgrelay.schedule('job', '`+pgtest.FarCron+`', 'c', 'tick')`)
	oweTicks(t, r.DB)
	script, _, err := extension.Installer{Packages: []extension.Package{extension.Relay()}, Mode: extension.Concurrently}.Steps()
	require.NoError(t, err)
	r.Connect(t, pgtest.Owner).Exec(t, script)
	assert.Equal(t, "tick", fireSchedules(t, r.worker))
	r.want(`SELECT payload FROM pgrelay.queue`, "tick")
}

func amendments(calls int) string {
	return fmt.Sprintf(`SELECT count(pgrelay.notify('c', n::text, p_deduplicate => true, p_key => 'k' || n %% 2)) FROM generate_series(1, %d) n`, calls)
}

func TestDeduplicatingOneKeyIsLinear(t *testing.T) {
	r := newRig(t)
	few := r.buffersOf(amendments(300))
	r.drain()
	assert.Less(t, r.buffersOf(amendments(3000)), 15*few)
	r.drain()
	r.ran("299", "300", "2999", "3000")
	r.want(`TABLE pgrelay.amendments`)
}

func TestAmendmentsThatWaitForTheCommit(t *testing.T) {
	r := newRig(t)
	const (
		last = `SELECT pgrelay.notify('c', %s, p_deduplicate => true, p_key => 'k0')`
		id   = `(SELECT id FROM pgrelay.queue WHERE event_key = 'k0')`
	)
	for then, want := range map[string][]string{
		`SAVEPOINT s; ` + fmt.Sprintf(last, "'undone'") + `; ROLLBACK TO s`:                                          {"100"},
		`RESET ALL; ` + fmt.Sprintf(last, "'later'"):                                                                 {"later"},
		`SET CONSTRAINTS ALL IMMEDIATE; ` + fmt.Sprintf(last, "'later'"):                                             {"later"},
		fmt.Sprintf(last, `(SELECT payload FROM pgrelay.queue WHERE id = `+id+`)`) + `;` + fmt.Sprintf(last, "NULL"): {""},
		`SELECT pgrelay.process_one(` + id + `)`:                                                                     {"100"},
		`SELECT pgrelay.cancel(` + id + `)`:                                                                          {},
	} {
		r.do(`DELETE FROM pgrelay.queue`)
		r.do("BEGIN; " + amendments(100) + "; " + then + "; COMMIT")
		assert.Equal(t, want, r.Lines(t, `SELECT payload FROM pgrelay.waiting() WHERE event_key = 'k0'`), then)
	}

	r.do(`SELECT pgrelay.notify('c', n::text, now(), date '2100-01-01' + (n = 50)::int, true, 'expiring') FROM generate_series(1, 100) n`)
	r.want(`SELECT payload, expire_at::date FROM pgrelay.queue WHERE event_key = 'expiring'`, "100|2100-01-02")
}

func TestRetentionStepsAreBoundedInBytes(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.notify('c', repeat('x', 500000), p_key => repeat('k', 500000)) FROM generate_series(1, 40);
		SELECT pgrelay.cancel_all('c')`,
		`UPDATE pgrelay.log SET actioned_at = actioned_at - interval '2 days'; SELECT pgrelay.set_option('pg_relay.log_retention', '1 day')`)
	r.want(`SELECT more FROM pgrelay._relay_purge('single', 0, '-infinity')`, "t")
	r.want(`SELECT count(*) FROM pgrelay.log`, "23")
	r.want(`SELECT removed, last_id IS NOT NULL FROM pgrelay._purge_queue_step(now(), 0, 2000, '{}')`, "17|t")
	r.want(`SELECT removed FROM pgrelay._purge_queue_step(now(), 0, 1, '{}')`, "1")
	r.want(`SELECT pgrelay.purge('0')`, "45")
}

func TestNotifierRetentionIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	db := newNotifier(t, pgtest.Plain)
	db.Exec(t, `INSERT INTO pgrelay_notifier.notifications (id, profile, message)
		SELECT n, 'p', (SELECT to_jsonb(string_agg(md5(i::text), '')) FROM generate_series(1, 1000) i) FROM generate_series(1, 10) n`)
	assert.True(t, pgtest.Value[bool](t, db, `SELECT pgrelay_notifier._purge(now(), 10)`))
	assert.Equal(t, 7, pgtest.Value[int](t, db, `SELECT count(*) FROM pgrelay_notifier.notifications`))
}

func TestABatchIsBoundedByItsKeys(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.notify('c', p_key => repeat('k', 1000000) || n) FROM generate_series(1, 40) n`)
	r.do(`SELECT pgrelay._relay_run_batch(pgrelay._channel_key('c'), ARRAY(SELECT id FROM pgrelay.queue), 200, 'single', NULL, 'public')`)
	r.want("SELECT count(*) FROM pgrelay.log", "17")
}

func TestLookUpsDoNotReadTheWholeLog(t *testing.T) {
	// The oldest rows are those of a rare channel, and of one that was busy and has fallen silent.
	r := newRig(t, `SELECT pgrelay.register('Rare', 'SELECT 1');
		INSERT INTO pgrelay.log (channel, payload, status, queue_id, first_id, actioned_at)
		SELECT CASE WHEN n <= 6 THEN 'Rare' WHEN n < 15000 THEN 'silent' ELSE 'c' END, repeat('x', 300),
		       CASE WHEN n <= 4 OR n % 10 = 0 THEN 'error' ELSE 'ok' END, n, n, now() - interval '1 day' + n * interval '1 second'
		FROM generate_series(1, 30000) n`, `ANALYZE pgrelay.log`)
	for _, c := range [][2]string{
		{`count(*) FROM pgrelay.history(' RARE')`, "6"},
		{`count(*) FROM pgrelay.history('rare', 'ok')`, "2"},
		{`count(*) FROM pgrelay.history('rare', 'error')`, "4"},
		{`count(*) FROM pgrelay.history('unknown')`, "0"},
		{`min(queue_id) FROM pgrelay.history('silent')`, "14900"},
		{`min(queue_id) FROM pgrelay.history()`, "29901"},
		{`count(*) FROM pgrelay.history('c', p_since => now())`, "0"},
		{`count(*) FROM pgrelay.report_history('rare') WHERE found`, "6"},
		{`count(*) FROM pgrelay.report_history()`, "100"},
		{`count(*) FROM pgrelay.report_attempts(1)`, "1"},
		{`count(*) FROM pgrelay.queue_stats()`, "0"},
		{`pgrelay.dismiss(p_queue_id => 1)`, "1"},
		{`pgrelay.dismiss('rare')`, "3"},
		{`pgrelay.replay(p_queue_id => 2)`, "1"},
		{`pgrelay.replay('rare')`, "3"},
	} {
		assert.Less(t, r.buffersOf(`CREATE TEMP TABLE answer AS SELECT `+c[0]), 300.0, c[0])
		r.want(`TABLE answer`, c[1])
		r.do(`DROP TABLE answer`)
	}
}
