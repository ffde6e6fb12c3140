package monitor_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func TestNoFloodHidesAFailure(t *testing.T) {
	db, client := open(t, "monitor")
	db.Exec(t, `INSERT INTO pgrelay.log (channel, status, detail, queue_id) VALUES ('quiet', 'error', 'the cause', 1);
		INSERT INTO pgrelay.log (channel, status, queue_id)
		SELECT channel, status, 2 FROM (VALUES ('quiet', 'cancelled'), ('flood', 'invalid')) v (channel, status), generate_series(1, 21000)`)
	got := channels(t, client)
	assert.EqualValues(t, 1, got["quiet"].Failures)
	assert.Equal(t, "the cause", *got["quiet"].LastFailure)
	assert.Equal(t, []string{"flood|20000|t", "quiet|1|f"}, db.Lines(t, "SELECT channel, failures, capped FROM pgrelay.report_failures()"))
}

func TestOldFailuresLeaveRoomToCountRecentOnes(t *testing.T) {
	db, client := open(t, "monitor")
	db.Exec(t, `INSERT INTO pgrelay.log (channel, status, queue_id, actioned_at)
		SELECT 'old ' || i % 4000, 'error', i, now() - interval '1 hour' FROM generate_series(1, 40000) i;
		INSERT INTO pgrelay.log (channel, status, queue_id, actioned_at)
		SELECT 'zeal', 'error', i, now() - i / 301 * interval '1 hour' FROM generate_series(1, 320) i`)
	s, err := client.Snapshot(t.Context())
	require.NoError(t, err)
	assert.Len(t, s.Failures, 4001)
	assert.EqualValues(t, 320, s.Failures[4000].Count)
	require.Len(t, s.Channels, 1)
	assert.EqualValues(t, 300, s.Channels[0].Failures)
	assert.False(t, s.Channels[0].Capped)
	assert.Equal(t, []string{"zeal|300|f"}, db.Lines(t, "SELECT channel, failures, capped FROM pgrelay.report_activity()"))
}

func TestReportsOfTroubleProbeEachChannel(t *testing.T) {
	db, _ := open(t)
	db.Exec(t, `INSERT INTO pgrelay.log (channel, status, error, queue_id)
		SELECT 'c' || i, status, 'retry_id=9', i FROM generate_series(1, 300) i, unnest('{error,retry_scheduled}'::text[]) status;
		INSERT INTO pgrelay.log (channel, status, queue_id) SELECT 'c', ('{ok,cancelled,expired}'::text[])[i % 3 + 1], i FROM generate_series(3, 9000) i;
		ANALYZE pgrelay.log`)
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
		WHERE relnamespace = 'pgrelay'::regnamespace AND relname LIKE 'log%'`
	db.Exec(t, "BEGIN")
	before := pgtest.Value[int](t, db, read)
	db.Exec(t, "SELECT pgrelay.report_failures(); SELECT pgrelay.report_failures(now() - interval '5 minutes'); SELECT pgrelay.report_retries()")
	assert.Less(t, pgtest.Value[int](t, db, read)-before, 300*40, "a few pages for each channel")
	db.Exec(t, "COMMIT")
}

func TestPendingRetriesAreFoundFromTheQueueOrElseFromTheLog(t *testing.T) {
	db, _ := open(t)
	db.Exec(t, `SELECT pgrelay.register(c, 'SELECT 1 / 0', max_retries => 1), pgrelay.configure(c, p_retry_on => '{22}', p_retry_delays => '{1 h}')
		FROM unnest('{a,B}'::text[]) c;
		INSERT INTO pgrelay.log (channel, status, error, queue_id) SELECT 'past ' || i, 'retry_scheduled', 'retry_id=9', i FROM generate_series(1, 1000) i`)
	db.Exec(t, "SELECT pgrelay.notify(c) FROM unnest('{a,a,b}'::text[]) c")
	db.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.waiting()")
	const report = "SELECT channel, retries FROM pgrelay.report_retries()"
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
		WHERE relnamespace = 'pgrelay'::regnamespace AND relname LIKE 'log%'`
	db.Exec(t, "BEGIN")
	before := pgtest.Value[int](t, db, read)
	assert.Equal(t, []string{"B|1", "a|2"}, db.Lines(t, report))
	assert.Less(t, pgtest.Value[int](t, db, read)-before, 100, "channels whose retries are over cost nothing")
	db.Exec(t, "COMMIT")

	db.Exec(t, `INSERT INTO pgrelay.queue
		SELECT e.* FROM generate_series(1, 6000) i, pgrelay._event_row(i, now(), 'over', 1, NULL, '', NULL, NULL, NULL, 0) e;
		UPDATE pgrelay.queue SET dispatched_at = now() WHERE channel = 'over'`)
	assert.Equal(t, []string{"B|1", "a|2"}, db.Lines(t, report), "behind many that have run")
}

func TestDismissMarksWhatReplayWouldQueue(t *testing.T) {
	db, client := open(t, "monitor", "user")
	db.Exec(t, `SELECT pgrelay.register(c, 'SELECT 1 / 0', max_retries => 1), pgrelay.configure(c, p_retry_on => '{22}', p_retry_delays => '{0}')
		FROM unnest('{A,off,gone}'::text[]) c`)
	first := pgtest.Value[int64](t, db, "SELECT pgrelay.notify('a')")
	db.Exec(t, "SELECT pgrelay.notify(c) FROM unnest('{a,a,off,gone}'::text[]) c")
	for range 2 {
		db.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.waiting()")
	}
	db.Exec(t, "SELECT pgrelay.disable('off'), pgrelay.unregister('gone')")
	dismiss := func(filter string, args ...any) int {
		return pgtest.Value[int](t, db, "SELECT pgrelay.dismiss("+filter+")", args...)
	}

	assert.Zero(t, dismiss("p_since => now()"))
	assert.Equal(t, 1, dismiss("p_queue_id => $1", first), "any id of the chain")
	assert.EqualValues(t, 2, channels(t, client)["A"].Failures)
	marked, err := client.DismissChannel(t.Context(), " a ")
	require.NoError(t, err)
	assert.EqualValues(t, 2, marked)
	assert.Equal(t, []int{0, 1, 1, 0}, []int{dismiss("'a'"), dismiss("'off'"), dismiss("'gone'"), dismiss("'gone'")})
	assert.Empty(t, db.Lines(t, "SELECT * FROM pgrelay.report_failures()"))
	assert.Empty(t, db.Lines(t, "SELECT id FROM pgrelay.waiting()"))

	_, err = client.DismissChannel(t.Context(), "typo")
	require.ErrorContains(t, err, "typo")
	assert.Equal(t, "22023", db.Fails(t, "SELECT pgrelay.dismiss()").Code)

	assert.Equal(t, 3, pgtest.Value[int](t, db, "SELECT pgrelay.replay('a')"), "a dismissed failure can still be replayed")
	db.Exec(t, "SELECT pgrelay.purge('0')")
	assert.Empty(t, db.Lines(t, "SELECT * FROM pgrelay.dismissals"), "marks go with their log rows")
}

func TestACompanionsFailingRetentionIsReported(t *testing.T) {
	t.Parallel()
	db := pgtest.Shared(t).NewDB(t, pgtest.Plain|pgtest.Notifier)
	const duties = "SELECT duty FROM pgrelay.report_failing_duties()"
	db.Exec(t, "ALTER TABLE pgrelay_notifier.debug_lines RENAME TO moved; SELECT pgrelay.purge('0')")
	assert.Equal(t, []string{"retention by pgrelay_notifier._purge"}, db.Lines(t, duties))
	db.Exec(t, "ALTER TABLE pgrelay_notifier.moved RENAME TO debug_lines; SELECT pgrelay.purge('0')")
	assert.Empty(t, db.Lines(t, duties))
}

func TestDismissWaitsForTheClustersUpgrade(t *testing.T) {
	db, _ := open(t)
	db.Exec(t, `SELECT pgrelay.set_node(1); SELECT pgrelay._note_heartbeat((1, 2, 1, now(), 'multi-node', '{}'))`)
	refusal := db.Fails(t, "SELECT pgrelay.dismiss(p_since => now())")
	assert.Equal(t, "55000", refusal.Code)
	assert.Contains(t, refusal.Hint, "node 2")
}
