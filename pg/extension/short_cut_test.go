package extension_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"pg_relay/pg/pgtest"
)

// Each takes event $1 from claim to log row, and returns all that it was handed and all that it left behind.
const shortCutFixtures = `
CREATE FUNCTION public.traces(c pgrelay._claim) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws('|', c.id, c.channel, c.action, c.payload, c.event_key, c.first_id, c.retry_count, c.due_at,
        (SELECT jsonb_agg(to_jsonb(l) - '{id,actioned_at,elapsed_ms}'::text[] ORDER BY id) FROM pgrelay.log l),
        (SELECT jsonb_agg(to_jsonb(q) || jsonb_build_object('dispatched_at', dispatched_at IS NOT NULL) ORDER BY id) FROM pgrelay.queue q
         WHERE channel = 'c'),
        (SELECT jsonb_agg(ROW(payload, event_key) ORDER BY id) FROM pgrelay.queue WHERE channel = 'replies'))
$$;
CREATE FUNCTION public.by_short_cut(p_id bigint, p_batch boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_key bigint := hashtextextended('c', 0);
    s     record := pgrelay._relay_settings(v_key, 'single');
    c     pgrelay._claim;
BEGIN
    IF p_batch AND s.concurrency_mode = 'concurrent' THEN
        c := (pgrelay._relay_claim_batch_quickly(v_key, ARRAY[p_id], 'single'))[1];
    ELSIF s.changes IS NOT NULL THEN
        c := pgrelay._relay_claim_quickly(p_id, v_key, s.changes, nullif(s.concurrency_mode, 'concurrent'), '(-infinity,0)');
        c.action := s.action;
    END IF;
    IF c.id IS NULL THEN
        RETURN 'refused';
    END IF;
    PERFORM CASE WHEN p_batch THEN pgrelay._relay_succeed_batch(ARRAY[c], ARRAY[clock_timestamp()]) ELSE pgrelay._relay_succeed(c) END;
    RETURN traces(c);
END $$;
CREATE FUNCTION public.by_engine(p_id bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay._claim := pgrelay._relay_claim(p_id, 'single', NULL, NULL, true);
BEGIN
    IF c.status IS NOT NULL THEN
        RETURN 'refused';
    END IF;
    PERFORM pgrelay._relay_record(p_id, 'ok', 0, NULL, NULL, NULL);
    RETURN traces(c);
END $$;`

// Each of these may change the verdict on the event, whose id is in the table subject.
var admissionTwists = []struct {
	sql string
	// unsure says that the short cut may leave to the engine an event that can run.
	unsure bool
}{
	{sql: "UPDATE pgrelay.queue SET run_at = now() + '1 h', place = now() + '1 h' WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET expire_at = now() WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET expire_at = now() + '1 h' WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET run_in_node = 7 WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET run_in_node = 0 WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET retry_count = 2, first_id = id - 1024 WHERE id IN (TABLE subject)"},
	{sql: "UPDATE pgrelay.queue SET run_at = now() + '1 h' WHERE id NOT IN (TABLE subject)"},
	{sql: "INSERT INTO pgrelay.envelopes SELECT first_id, 'replies', '1' FROM pgrelay.queue WHERE channel = 'c' ON CONFLICT DO NOTHING"},
	{sql: "SELECT pgrelay.cancel(id) FROM subject"},
	{sql: "SELECT pgrelay.pause_channel('c')"},
	{sql: "SELECT pgrelay.disable('c')"},
	{sql: "SELECT pgrelay.stop()"},
	{sql: "SELECT pgrelay.pause_to(now() - interval '1 s')"},
	{sql: "SELECT pgrelay.configure('c', p_max_workers => 1)", unsure: true},
	{sql: "INSERT INTO pgrelay.cancel_requests SELECT pgrelay._next_id(), first_id, id FROM pgrelay.queue JOIN subject USING (id)"},
	{sql: "INSERT INTO pgrelay.cancel_requests VALUES (pgrelay._next_id(), 1, 1)", unsure: true},
	{sql: "INSERT INTO pgrelay.channel_settings (channel_key, max_per_key) VALUES (hashtextextended('c', 0), 1) ON CONFLICT DO NOTHING", unsure: true},
	{sql: "SELECT FROM pgrelay.queue WHERE id IN (TABLE subject) FOR UPDATE", unsure: true},
}

func TestShortCutAgreesWithTheEngine(t *testing.T) {
	r := newRig(t, shortCutFixtures, "CREATE TABLE subject (id bigint); SELECT pgrelay.register_action_type('mine'), pgrelay.register('replies', 'SELECT 1')")
	taken := 0
	rapid.Check(t, func(t *rapid.T) {
		r.Exec(t, `DELETE FROM pgrelay.queue; DELETE FROM pgrelay.log; DELETE FROM pgrelay.cancel_requests; DELETE FROM subject;
			DELETE FROM pgrelay.channel_settings; SELECT pgrelay.start(), pgrelay.unregister('c')`)
		r.Exec(t, "SELECT pgrelay.register('c', 'SELECT 1', p_action_type => $1, p_concurrency_mode => $2)",
			rapid.SampledFrom([]string{"sql", "sql", "sql", "pg_relay.reload", "pg_relay.file_spool", "mine"}).Draw(t, "type"),
			rapid.SampledFrom(modelChannels).Draw(t, "mode"))
		event := rapid.SampledFrom([]string{"'a'", "'b'", "NULL", "'a', p_key => 'b'"})
		for _, earlier := range rapid.SliceOfN(event, 0, 1).Draw(t, "earlier") {
			r.Exec(t, "SELECT pgrelay.notify('c', "+earlier+")")
		}
		id := pgtest.Value[int64](t, r, "INSERT INTO subject SELECT pgrelay.notify('c', "+event.Draw(t, "event")+") RETURNING id")
		unsure := false
		for _, twist := range rapid.SliceOfN(rapid.SampledFrom(admissionTwists), 0, 2).Draw(t, "twists") {
			r.Exec(t, twist.sql)
			unsure = unsure || twist.unsure
		}

		try := func(call string) string {
			r.Exec(t, "BEGIN")
			defer r.Exec(t, "ROLLBACK")
			return pgtest.Value[string](t, r, "SELECT "+call, id)
		}
		shortCut := fmt.Sprintf("by_short_cut($1, %t)", rapid.Bool().Draw(t, "batch"))
		// The short cut goes first, because it leaves alone a row that has ever been locked.
		if short, engine := try(shortCut), try("by_engine($1)"); short != "refused" {
			taken++
			require.Equal(t, engine, short)
		} else if !unsure {
			require.Equal(t, "refused", engine)
		}
	})
	require.Greater(t, taken, 10)
}

func TestCompleteAgreesWithTheEngine(t *testing.T) {
	const traces = `SELECT concat_ws('|', traces(NULL), (SELECT count(*) FROM pgrelay.leases), (SELECT count(*) FROM pgrelay.lease_turns))`
	for settings, quick := range map[string]bool{
		`{}`: true, `{"timeout": "1 h"}`: true, `{"max_workers": 1}`: false, `{"max_per_key": 1}`: false,
		`{"concurrency_mode": "channel"}`: false, `{"concurrency_mode": "channel_payload"}`: false,
	} {
		t.Run(settings, func(t *testing.T) {
			r := newRig(t, shortCutFixtures, `SELECT pgrelay.register('replies', 'SELECT 1'), pgrelay.define('c', '', '{"type": "app"}' || '`+settings+`'::jsonb)`)
			for _, reply := range []string{"NULL", "'replies'"} {
				id := r.enqueue(`'c', 'x', 'k', p_reply_to => ` + reply)
				try := func(call string) []string {
					r.Exec(t, "BEGIN")
					defer r.Exec(t, "ROLLBACK")
					return append(r.Lines(t, "SELECT "+call, id), r.Lines(t, traces)...)
				}
				require.Equal(t, "f", try("pgrelay._complete_quickly($1)")[0], "not leased")
				r.Exec(t, "SELECT pgrelay.lease('{c}')")
				require.Equal(t, quick && reply == "NULL", try("pgrelay._complete_quickly($1)")[0] == "t")
				require.Equal(t, try("pgrelay.complete_many(ARRAY[$1::bigint])")[1], try("pgrelay.complete($1)")[1])
				r.Exec(t, "SELECT pgrelay.complete($1)", id)
				require.Equal(t, "f", try("pgrelay._complete_quickly($1)")[0], "already ended")
			}
		})
	}
}

func TestOnlyRealEndingsAreRecorded(t *testing.T) {
	r := newRig(t)
	id := r.notify("'c', 'a'")
	for _, status := range []string{"'ok'", "'cancelled'", "'retry_scheduled'", "'fine'", "NULL"} {
		require.Equal(t, "22023", r.worker.Fails(t, "SELECT pgrelay._relay_fail($1, "+status+", 1, NULL, NULL)", id).Code, status)
	}
	const record = "SELECT pgrelay._relay_record($1, $2, 1, NULL, NULL, NULL)"
	require.Equal(t, "55000", r.worker.Fails(t, record, id, "ok").Code, "never claimed")
	for _, status := range []string{"fine", "retry_scheduled", "skipped"} {
		s := r.begin()
		s.Exec(t, "SELECT pgrelay._relay_claim($1, 'single', NULL, NULL, true)", id)
		require.Equal(t, "22P02", s.Fails(t, record, id, status).Code, status)
		s.Exec(t, "ROLLBACK")
	}
	r.want("SELECT status FROM pgrelay.log")

	r.process(id, "ok")
	require.Equal(t, "55000", r.worker.Fails(t, record, id, "error").Code, "already ended")
	r.want("SELECT status FROM pgrelay.log", "ok")
}

func TestACallSendsTheRepliesThatItsEventsOwe(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]string{
		"singly":     "CALL pgrelay._relay_run(%d, '%s', 10, 'single', NULL, 'public', '1 h', NULL, NULL, NULL)",
		"in a batch": "SELECT pgrelay._relay_run_batch(%d, '%s', 10, 'single', NULL, 'public')",
	} {
		t.Run(name, func(t *testing.T) { checkRepliesOf(t, call) })
	}
}

func checkRepliesOf(t *testing.T, call string) {
	t.Helper()
	r := newRig(t, "SELECT pgrelay.register('replies', 'SELECT 1')")
	run := func() {
		ids := pgtest.Value[string](t, r, "SELECT array_agg(id ORDER BY id)::text FROM pgrelay.queue WHERE channel = 'c' AND dispatched_at IS NULL")
		r.worker.Exec(t, fmt.Sprintf(call, pgtest.Value[int64](t, r, "SELECT pgrelay._channel_key('c')"), ids))
	}
	const replies = "SELECT event_key, payload::jsonb ->> 'status' FROM pgrelay.queue WHERE channel = 'replies' ORDER BY id"

	r.do(`SELECT pgrelay.notify('c', 'a'), pgrelay.enqueue('c', 'b', p_meta => '1')`)
	run()
	r.want(replies)

	r.do(`SELECT pgrelay.notify('c', 'c'), pgrelay.enqueue('c', 'd', 'among plain ones', p_reply_to => 'replies')`)
	run()
	r.want(replies, "among plain ones|ok")

	// A later attempt's envelope goes by the id of the first.
	r.process(r.enqueue(`'c', 'raise 22012', 'replayed', p_reply_to => 'replies'`), "error")
	r.do(`SELECT pgrelay.replay(p_since => '-infinity'); SELECT pgrelay.notify('c', 'e');
		UPDATE pgrelay.queue SET payload = 'f' WHERE first_id <> id`)
	run()
	r.want(replies, "among plain ones|ok", "replayed|error", "replayed|ok")
}
