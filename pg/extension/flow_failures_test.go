package extension_test

import (
	"fmt"
	"testing"

	"pg_relay/pg/pgtest"
)

// The channel "picky" and the function picky() fail for the payloads in the table broken.
const pickyFixtures = `
CREATE TABLE public.broken (payload text);
GRANT ALL ON public.broken TO pgrelay;
CREATE FUNCTION public.picky(p text) RETURNS text LANGUAGE sql
AS $$ SELECT public.act(CASE WHEN p IN (TABLE public.broken) THEN 'raise 22012' ELSE p END); SELECT p $$;
SELECT pgrelay.define('picky', 'SELECT pgrelay.set_result(to_jsonb(public.picky($1)))');`

const undoOnError = " RETURN '1'; EXCEPTION WHEN OTHERS THEN PERFORM note('undo ' || SQLSTATE); RAISE;"

func TestRetryResumesAtTheStepThatFailed(t *testing.T) {
	t.Parallel()
	for kind, c := range map[string]struct{ call, cause string }{
		"run":   {`run('s', 'SELECT picky(''x'')')`, "boom (SQLSTATE 22012)"},
		"step":  {"step('s', 'picky', 'x')", "boom (SQLSTATE 22012)"},
		"spawn": {"spawn('s', 'picky', 'x'), pgrelay_flow.await('s')", "boom (SQLSTATE 22012)"},
		"call":  {"call('s', 'child')", `step "inner" failed: boom (SQLSTATE 22012)`},
	} {
		t.Run(kind, func(t *testing.T) {
			r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('x')")
			r.define("child", "RETURN pgrelay_flow.step('inner', 'picky', 'x');")
			run := r.launch("PERFORM note('a'), pgrelay_flow." + c.call + ", note('b'); RETURN '1';")
			for range 2 {
				r.is(run, "error", `step "s" failed: `+c.cause)
				r.steps(run, "a|ok", "s|error")
				r.atRest()
				r.steer("retry", run)
			}
			r.do("DELETE FROM broken")
			r.steer("retry", run)
			r.is(run, "ok", "1")
			r.ran("a", "x", "b")
			r.want(fmt.Sprintf("SELECT pgrelay_flow.retry(%d), pgrelay_flow.retry(0), pgrelay_flow.cancel(%[1]d)", run), "f|f|f")
			r.atRest()
		})
	}
}

func TestAStepFailsOnlyAfterItsChannelsRetries(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('x')", `SELECT pgrelay.alter_channel('picky', '{"max_retries": 1, "retry_delays": ["1 h"], "retry_on": ["22012"]}')`)
	run := r.launch("RETURN pgrelay_flow.step('s', 'picky', 'x');")
	r.want(fmt.Sprintf("SELECT status, error, attempts FROM pgrelay_flow.steps(%d)", run), "running|boom|1")
	r.hasten(pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.queue WHERE dispatched_at IS NULL"))
	r.drain()
	r.want(fmt.Sprintf("SELECT status, attempts FROM pgrelay_flow.steps(%d)", run), "error|2")
}

func TestAHandlerCompensatesAndThenTheRunCannotBeRetried(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ body, state, want string }{
		"a step's failure": {"PERFORM pgrelay_flow.step('s', 'echo', 'raise 22012');", "RF001", `step "s" failed: boom (SQLSTATE 22012)`},
		"its own error":    {"RAISE 'not paid';", "P0001", "not paid"},
		"no such function": {"PERFORM missing();", "42883", "function missing() does not exist"},
		"no such channel":  {"PERFORM pgrelay_flow.step('s', 'nowhere');", "RF001", `step "s" failed: channel "nowhere" is not registered`},
		"no such workflow": {"PERFORM pgrelay_flow.call('s', 'nothing');", "RF001", `step "s" failed: workflow "nothing" is not defined`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch("PERFORM note('a'); " + c.body + undoOnError)
			r.is(run, "error", c.want)
			r.refuses("55000", `step "undo `+c.state+`" began after a failure`, fmt.Sprintf("pgrelay_flow.retry(%d)", run))
			r.ran("a", "undo "+c.state)
			r.want("SELECT sqlstate FROM pgrelay.log WHERE channel = 'flow:w' AND status = 'error'", c.state)
			r.atRest()
		})
	}
}

func TestAFailedCompensationCanBeRetried(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('undo')")
	run := r.launch("PERFORM note('a'); RAISE 'no'; EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.step('undo', 'picky', 'undo'); RAISE;")
	r.is(run, "error", `step "undo" failed: boom (SQLSTATE 22012)`)
	r.do("DELETE FROM broken")
	r.steer("retry", run)
	r.is(run, "error", "no")
	r.ran("a", "undo")
}

func TestAMapFailsOnceAllItsItemsHaveEndedAndRetriesOnlyTheFailed(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.map('m', 'job', '{a,b,c,d}');")
	r.do("CREATE TABLE jobs AS SELECT id, payload FROM pgrelay.lease('{job}', 10)")
	r.do("SELECT pgrelay.fail(id, 'no ' || payload, p_retry => false) FROM jobs WHERE payload IN ('d', 'b')")
	r.do("SELECT pgrelay.complete(id, to_jsonb(payload)) FROM jobs WHERE payload = 'c'")
	r.drain()
	r.is(run, "waiting", "m")
	r.do("SELECT pgrelay.complete(id, to_jsonb(payload)) FROM jobs WHERE payload = 'a'")
	r.drain()
	r.is(run, "error", `step "m" failed: 2 of 4 items failed; the first is item 2: no b`)
	r.atRest()

	r.steer("retry", run)
	r.want("SELECT payload, pgrelay.complete(id, to_jsonb(upper(payload))) FROM pgrelay.lease('{job}', 10) ORDER BY 1", "b|", "d|")
	r.drain()
	r.is(run, "ok", `["a", "B", "c", "D"]`)
}

func TestARunWhoseSchemaWasDroppedCanBeRetriedAfterACaughtFailure(t *testing.T) {
	const create = `CREATE SCHEMA shop; GRANT USAGE ON SCHEMA shop TO pgrelay;
		CREATE FUNCTION shop.w(o jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN
		    BEGIN PERFORM pgrelay_flow.run('s', 'SELECT 1 / 0'); EXCEPTION WHEN OTHERS THEN NULL; END;
		    RETURN pgrelay_flow.wait_for('go');
		END $$`
	r := newFlowRig(t, create, "SELECT pgrelay_flow.define('w', 'shop.w')")
	run := r.start()
	r.do("DROP SCHEMA shop CASCADE")
	r.signal("go", "1")
	r.is(run, "error", `schema "shop" does not exist. Create it, then call pgrelay_flow.retry().`)
	r.do(create)
	r.steer("retry", run)
	r.is(run, "ok", "1")
}

func TestAFailedMapThatBecomesAnotherKindOfStepBeginsAfresh(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('b')")
	run := r.launch("RETURN pgrelay_flow.map('s', 'picky', '{a,b}');")
	r.write("w", "RETURN pgrelay_flow.step('s', 'picky', 'c');")
	r.steer("retry", run)
	r.is(run, "ok", `"c"`)
}

func TestARunWhoseEventIsLostFailsAndCanBeRetried(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ body, loss string }{
		"a timer":  {"PERFORM pgrelay_flow.sleep('s', '1 day');", ""},
		"a signal": {"PERFORM pgrelay_flow.wait_for('s');", "SELECT pgrelay_flow.signal('w', 'k', 's')"},
		"a reply":  {"PERFORM pgrelay_flow.step('s', 'job');", "SELECT pgrelay.complete(id) FROM pgrelay.lease('{job}')"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch("PERFORM note('a'); " + c.body + " PERFORM note('b');" + undoOnError)
			r.do(c.loss)
			r.want("SELECT pgrelay.cancel_all('flow:w')", "1")
			r.drain()
			r.want("SELECT status, error ^@ 'an event of channel \"flow:w\" did not run' FROM pgrelay_flow.list_runs()", "error|t")
			r.steer("retry", run)
			r.do("SELECT pgrelay_flow.hasten($1)", run)
			r.drain()
			r.is(run, "ok", "1")
			r.ran("a", "b")
			r.atRest()
		})
	}
}

func TestTheEventsOfADisabledWorkflowCanBeReplayed(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.wait_for('s');")
	r.do("SELECT pgrelay.disable('flow:w')")
	r.signal("s", "1")
	r.do("SELECT pgrelay.enable('flow:w'); SELECT pgrelay.replay('flow:w')")
	r.drain()
	r.is(run, "ok", "1")
	r.atRest()
}

func TestAFailedRunReachesTheWorkflowsOnFailure(t *testing.T) {
	r := newFlowRig(t)
	r.write("w", "PERFORM pgrelay_flow.run('s', 'SELECT 1 / 0'); RETURN '1';")
	r.do(`SELECT pgrelay_flow.define('w', 'w', '{"on_failure": "c"}')`)
	run := r.start()
	r.want("SELECT p ->> 'run', p ->> 'key', a ->> 'sqlstate' FROM effects, CAST(payload AS jsonb) a, CAST(a ->> 'payload' AS jsonb) p",
		fmt.Sprintf("%d|k|RF001", run))
}

func TestRetryResumesAStepWhoseFailureAHandlerReworded(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('x')")
	run := r.launch("RETURN pgrelay_flow.step('s', 'picky', 'x'); EXCEPTION WHEN SQLSTATE 'RF001' THEN RAISE 'no charge';")
	r.is(run, "error", "no charge")
	r.do("DELETE FROM broken")
	r.steer("retry", run)
	r.is(run, "ok", `"x"`)
}

func TestAStepWhoseChannelIsRemovedSaysSo(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.step('s', 'job');")
	r.do("SELECT pgrelay.unregister('job')")
	r.drain()
	r.is(run, "error", `step "s" failed: its channel was disabled or unregistered`)
	r.atRest()
}

func TestAMapWhoseResultsAreTooLargeFails(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.map('m', 'job', '{a,b}');")
	const completeOne = "SELECT pgrelay.complete(id, '1') FROM pgrelay.lease('{job}', 1)"
	r.do(completeOne)
	r.drain()
	// In place of many results, which would be slow to send.
	r.do("UPDATE pgrelay_flow.items SET result = to_jsonb(repeat('x', 64 << 20)) WHERE status = 'ok'")
	r.do(completeOne)
	r.drain()
	r.want(fmt.Sprintf("SELECT status, error ~ 'the limit is 64 MiB' FROM pgrelay_flow.status(%d)", run), "error|t")
	r.atRest()
}
