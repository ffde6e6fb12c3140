package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

const loggedOutcomes = `SELECT status, error, elapsed_ms IS NOT NULL, sqlstate, detail FROM pgrelay.log ORDER BY id`

func TestSuccessCommitsEffectMarkAndLogTogether(t *testing.T) {
	r := newRig(t)
	id := r.notify(`'C', $$it's $1; --$$`)
	worker := r.begin()
	r.processIn(worker, id, "ok")
	r.process(id, "skipped")
	worker.Exec(t, "ROLLBACK")
	r.ran()
	r.want(loggedOutcomes)

	result := r.worker.Lines(t, `SELECT * FROM pgrelay.process_one($1)`, id)
	assert.Equal(t, r.Lines(t, `SELECT 'c', 'ok', id FROM pgrelay.log WHERE queue_id = $1`, id), result)
	r.process(id, "skipped")
	r.ran("it's $1; --")
	r.want(loggedOutcomes, "ok||t||")
	r.want(`SELECT l.channel, l.payload, q.dispatched_at <= l.actioned_at FROM pgrelay.log l JOIN pgrelay.queue q ON q.id = l.queue_id`, "c|it's $1; --|t")
}

func TestActionsOfEveryShape(t *testing.T) {
	r := newRig(t, `CREATE PROCEDURE p(v text) LANGUAGE sql AS 'SELECT act(v)'`)
	for _, action := range []string{
		`SELECT act('unused')`, `CALL p($1)`, `INSERT INTO effects (payload) VALUES ($1);`, `SELECT act($1); SELECT act(pg_typeof($1)::text)`,
		`DO $$ BEGIN PERFORM act(current_user::text); END $$`, "SELECT act($1) -- why\r\n",
	} {
		r.do(`SELECT pgrelay.update('c', $1)`, action)
		r.process(r.notify(`'c', 'x'`), "ok")
	}
	r.ran("unused", "x", "x", "x", "text", "pgrelay", "x")
}

func TestFailedActionIsUndoneAndLogged(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 3);
		CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
		GRANT ALL ON child TO pgrelay`)
	for action, code := range map[string]string{
		`SELECT 1 / 0`:                   "22012",
		`DO 'BEGIN ASSERT false; END'`:   "P0004",
		`INSERT INTO child VALUES (1)`:   "23503",
		`VACUUM`:                         "25001",
		`COMMIT`:                         "0A000",
		`SELECT * FROM pgrelay.queue`:    "42501",
		`SELECT no_such_function($1, 1)`: "42883",
	} {
		r.do(`SELECT pgrelay.update('c', 'SELECT act($1); ' || $1)`, action)
		id := r.notify(`'c'`)
		r.process(id, "error")
		assert.Equal(t, []string{"error|t|t|" + code},
			r.Lines(t, `SELECT status, error = detail, elapsed_ms >= 0, sqlstate FROM pgrelay.log WHERE queue_id = $1`, id), action)
	}
	r.ran()
	r.want(`SELECT id FROM pgrelay.waiting()`)
}

func TestCancelledActionIsAnError(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', 'SELECT act($1), pg_sleep(600)')`)
	done := r.worker.Go(`SELECT pgrelay.process_one($1)`, r.notify(`'c'`))
	r.Await(t, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'PgSleep'`, r.worker.PID())
	require.NoError(t, <-done)
	r.want(`SELECT status, sqlstate FROM pgrelay.log`, "error|57014")
	r.ran()
}

func TestLongCauseIsCapped(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', 'SELECT $1::int')`)
	r.process(r.notify(`'c', repeat('é', 5000)`), "error")
	r.want(`SELECT length(detail) FROM pgrelay.log`, "2000")
}

func TestEventsThatMustNotRun(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register_action_type('http'), pgrelay.register('web', 'SELECT act($1)', p_action_type := 'http')`)
	r.process(r.notify(`'c', p_expire_at := now()`), "expired")
	r.process(r.notify(`'web'`), "unsupported_action_type")
	disabled, enabled, unregistered := r.notify(`'c'`), r.notify(`'c', 'runs', p_expire_at := '2100-01-01'`), r.notify(`'c'`)
	r.do(`SELECT pgrelay.disable('c')`)
	r.process(disabled, "invalid")
	r.do(`SELECT pgrelay.enable('c')`)
	r.process(enabled, "ok")
	r.do(`SELECT pgrelay.unregister('c')`)
	r.candidates(unregistered)
	r.process(unregistered, "invalid")
	r.ran("runs")
	r.want(loggedOutcomes, "expired||f||", `unsupported_action_type||f||no Processor handles action type "http"`, "invalid||f||", "ok||t||", "invalid||f||")
	r.want(`SELECT id FROM pgrelay.waiting()`)
}

func TestProcessOneTrustsNoID(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('files', '.json', p_action_type := 'pg_relay.file_spool')`)
	r.process(42, "skipped")
	r.process(r.notify(`'c', '', 'infinity'`), "skipped")
	r.process(r.notify(`'files'`), "skipped")
	pinned := r.notify(`'c'`)
	r.do(`UPDATE pgrelay.queue SET run_in_node = 7 WHERE id = $1`, pinned)
	r.process(pinned, "skipped")
	id := r.notify(`'c', '', '-infinity'`)
	r.refuses("22023", "single, multi-node, leader", `pgrelay.process_one(1, 'solo')`)
	r.do(`SELECT pgrelay.stop()`)
	r.process(id, "skipped")
	r.want(loggedOutcomes)
	r.do(`SELECT pgrelay.start()`)
	r.process(id, "ok")
}

func TestFailureToLogUndoesTheAction(t *testing.T) {
	r := newRig(t, `ALTER TABLE pgrelay.log ADD CONSTRAINT no_success CHECK (status <> 'ok')`)
	r.process(r.notify(`'c'`), "error")
	r.ran()
	r.want(`SELECT status, error, sqlstate, detail LIKE '%no_success%' FROM pgrelay.log`, "post_process_error||23514|t")
}

func TestActionsTablesAreItsOwn(t *testing.T) {
	r := newRig(t, `CREATE TABLE public.log (line text); GRANT ALL ON public.log TO pgrelay; SELECT pgrelay.update('c', 'INSERT INTO log VALUES ($1)')`)
	worker := r.begin()
	r.processIn(worker, r.notify(`'c', 'mine'`), "ok")
	assert.Equal(t, []string{`"$user", public`}, worker.Lines(t, "SHOW search_path"))
	worker.Exec(t, "COMMIT")
	r.want(`TABLE public.log`, "mine")
}

func TestProcessOneGivesBackTheCallersRole(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', 'SET ROLE pgrelay')`)
	r.processIn(r.Session, r.notify(`'c'`), "ok")
	r.want(`SELECT current_user`, pgtest.Superuser)
}

func TestCurrentEventNamesTheAttempt(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1, p_action := $$
		SELECT act(CASE retry_count WHEN 0 THEN 'raise 40001' ELSE concat_ws('|', id, first_id, channel, retry_count, queued_at) END)
		FROM pgrelay.current_event()$$)`)
	first, worker := r.notify(`'c'`), r.begin()
	r.process(first, "retry_scheduled")
	r.processIn(worker, r.hasten(r.retryOf(first)), "ok")
	assert.Empty(t, worker.Lines(t, `SELECT * FROM pgrelay.current_event()`))
	worker.Exec(t, "COMMIT")
	r.ran(r.Lines(t, `SELECT id, parent_id, 'c', 1, queued_at FROM pgrelay.queue WHERE parent_id = $1`, first)...)
}

func TestReloadEventReplacesTheToken(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('reload', 'ignored', p_action_type := 'pg_relay.reload')`)
	const token = `SELECT reload_token FROM pgrelay.queue_probe()`
	before := r.Lines(t, token)
	r.process(r.notify(`'reload'`), "ok")
	assert.NotEqual(t, before, r.Lines(t, token))
}

func TestProcessOneGivesBackTheCallersPath(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', 'SET search_path = pg_catalog')`)
	r.process(r.notify(`'c'`), "ok")
	assert.Equal(t, []string{`"$user", public`}, r.worker.Lines(t, "SHOW search_path"))
}
