package extension_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestAWorkflowWithARoleHasThatRolesRights(t *testing.T) {
	eachWay(t, func(t *testing.T, way pgtest.Install) {
		r := flowRigOn(t, pgtest.Shared(t).NewDB(t, way|pgtest.Flow))
		m := r.team("team")
		m.Exec(t, `CREATE FUNCTION w(o jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
			BEGIN
				PERFORM pgrelay_flow.run('mine', 'INSERT INTO seen VALUES ($1 #>> ''{}'')', to_jsonb(current_user));
				RETURN pgrelay_flow.run('theirs', 'SELECT public.act(''x'')');
			END $$;
			SELECT pgrelay_flow.define('w', 'w', jsonb_build_object('role', current_user))`)
		r.is(r.start(), "error", `step "theirs" failed: permission denied for table effects (SQLSTATE 42501)`)
		assert.Equal(t, []string{m.role + "|" + m.role}, m.Lines(t, "TABLE seen"))
	})
}

func TestTheCoresBundlesHoldTheirWorkflowRights(t *testing.T) {
	r := newFlowRig(t)
	for bundle, want := range map[string]string{
		"producer": "signal start", "worker": "signal start", "monitor": "list_runs report_run_of report_runs report_steps status steps",
		"user": "cancel define hasten list_runs retry signal start status steps",
	} {
		role := r.NewRole(t, bundle, bundle)
		may := fmt.Sprintf(`SELECT concat(string_agg(proname, ' ' ORDER BY proname)) FROM pg_proc
			WHERE pronamespace = 'pgrelay_flow'::regnamespace AND has_function_privilege('%s', oid, 'EXECUTE')
			  AND proname NOT IN (SELECT pgrelay_flow._pass_routines()) AND proname !~ '^_'`, role)
		r.want(may, want)
		r.do(fmt.Sprintf("SELECT pgrelay.revoke_%s('%s')", bundle, role))
		r.want(may, "")
	}
}

func TestOnlyTheCompanionQueuesOnAWorkflowsChannel(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.wait_for('s');")
	for _, call := range []string{
		"pgrelay.notify('flow:w', '{}')", "pgrelay.notify_many('flow:w', '{x}')", "pgrelay.enqueue('c', p_reply_to => 'flow:w')",
		"pgrelay.schedule('s', '* * * * *', 'flow:w')",
	} {
		r.refuses("42501", "flow:w", call)
	}
	r.refuses("22023", "flow:w", `pgrelay.define('d', 'SELECT 1', '{"on_failure": "flow:w"}')`)
	// The routines of a pass are no way in, since no event of the run is claimed.
	assert.Equal(t, "P0002", r.worker.Fails(t, `SELECT pgrelay_flow._obey($1, NULL, '(return,,,,,,,,)', true)`, run).Code)
	r.is(run, "waiting", "s")
}

func TestDefineAndStartNameWhatIsWrong(t *testing.T) {
	r := newFlowRig(t, "SELECT pgrelay.define('flow:taken', 'SELECT 1')")
	r.write("w", "RETURN o;")
	r.want(`SELECT pgrelay_flow.define(' W ', 'w'), pgrelay_flow.define('w', 'w'), pgrelay_flow.define('w', 'w', '{"batch_size": 5}')`,
		"created|unchanged|changed")
	r.refuses("42710", "flow:taken", "pgrelay_flow.define('taken', 'w')")
	r.refuses("42P13", "from jsonb to jsonb", "pgrelay_flow.define('w', 'act')")
	r.refuses("22023", "concurrency_mode", `pgrelay_flow.define('w', 'w', '{"type": "sql"}')`)
	r.refuses("42704", "not defined", "pgrelay_flow.start('taken')")
	r.refuses("42704", "not defined", "pgrelay_flow.signal(NULL, 'k', 's')")
	r.refuses("22023", "blank or too long", "pgrelay_flow.start('w', p_key => ' ')")
	r.refuses("22023", "blank or too long", "pgrelay_flow.signal('w', repeat('k', 1001), 's')")
	r.refuses("22023", "p_status", "pgrelay_flow.list_runs(p_status => 'failed')")
}

func TestWorkflowsAreRefusedOnSeveralWritableNodes(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", "RETURN o;")
	r.do("SELECT pgrelay.set_node(1)")
	for _, call := range []string{"define('w', 'w')", "start('w')", "signal('w', 'k', 's')"} {
		r.refuses("0A000", "several writable nodes", "pgrelay_flow."+call)
	}
	r.want("SELECT status FROM pgrelay.preflight() WHERE detail ~ 'workflows are not supported'", "warn")
}

// newRequestRig is a flowRig with the notifier and its HTTP profile "api".
func newRequestRig(t *testing.T, setup ...string) flowRig {
	t.Helper()
	t.Parallel()
	const profile = `SELECT pgrelay_notifier.set_profile('api', 'http', '{"base_url": "https://example.com"}')`
	return flowRigOn(t, pgtest.Shared(t).NewDB(t, pgtest.Plain|pgtest.Notifier|pgtest.Flow), append([]string{profile}, setup...)...)
}

func TestARequestStepNeedsASender(t *testing.T) {
	r := newRequestRig(t)
	m := r.team("team")
	r.write("w", "RETURN pgrelay_flow.request('s', 'api', '/x', p_json => o);")
	m.Exec(t, "SELECT pgrelay_flow.define('w', 'public.w', jsonb_build_object('role', current_user))")
	run := r.start()
	r.want("SELECT status, error ~ 'grant_sender' FROM pgrelay_flow.list_runs()", "error|t")
	r.do("SELECT pgrelay_notifier.grant_sender($1)", m.role)
	r.steer("retry", run)
	r.is(run, "waiting", "s")
	r.want("SELECT channel FROM pgrelay.queue WHERE dispatched_at IS NULL", "notifier:api")
}

func TestARequestStepTellsNoBodyFromAJSONNull(t *testing.T) {
	r := newRequestRig(t, "SELECT pgrelay_notifier.grant_sender('pgrelay')")
	r.define("w", "RETURN pgrelay_flow.request('s', 'api', '/x', p_json => o -> 'body');")
	for _, input := range []string{`{}`, `{"body": null}`, `{"body": {"a": null}}`} {
		r.do("SELECT pgrelay_flow.start('w', $1::text::jsonb)", input)
		r.process(pgtest.Value[int64](t, r, "SELECT max(id) FROM pgrelay.queue"), "ok")
	}
	r.want("SELECT coalesce((message #> '{request,json}')::text, 'none') FROM pgrelay_notifier.notifications ORDER BY id", "none", "null", `{"a": null}`)
}

func TestARequestThatMayNotBeginIsNotSent(t *testing.T) {
	t.Parallel()
	for status, obstacle := range map[string]string{
		"cancelled": "SELECT pgrelay_flow.cancel($1)",
		"error": `INSERT INTO pgrelay_flow.steps (run_id, n, name, kind, status, after_catch)
			SELECT $1, n, n, 'run', 'ok', false FROM generate_series(2, 1000) n`,
	} {
		t.Run(status, func(t *testing.T) {
			r := newRequestRig(t, "SELECT pgrelay_notifier.grant_sender('pgrelay')")
			run := r.launch("PERFORM pgrelay_flow.wait_for('go'); RETURN pgrelay_flow.request('s', 'api', '/x');")
			r.do("SELECT pgrelay_flow.signal('w', 'k', 'go')")
			r.do(obstacle, run)
			r.drain()
			r.want("SELECT status FROM pgrelay_flow.list_runs()", status)
			r.want("SELECT FROM pgrelay_notifier.notifications")
		})
	}
}

func TestARequestStepWithoutTheNotifierNamesIt(t *testing.T) {
	r := newFlowRig(t)
	r.is(r.launch("RETURN pgrelay_flow.request('s', 'api');"), "error",
		`step "s" failed: request() needs the notifier. Run: pg_relay install --notifier`)
}

func TestARoleThatAStepSetsEndsWithIt(t *testing.T) {
	r := newFlowRig(t)
	other := r.NewRole(t, "other")
	r.do("GRANT " + other + " TO pgrelay")
	run := r.launch(`v := pgrelay_flow.run('a', $$SELECT set_config('role', '` + other + `', true)$$);
		RETURN jsonb_build_array(v, pgrelay_flow.run('b', 'SELECT current_user'));`)
	r.is(run, "ok", `["`+other+`", "pgrelay"]`)
}
