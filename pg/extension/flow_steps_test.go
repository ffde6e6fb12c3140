package extension_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestAWorkflowTakesEachKindOfStep(t *testing.T) {
	eachWay(t, func(t *testing.T, way pgtest.Install) {
		r := flowRigOn(t, pgtest.Shared(t).NewDB(t, way|pgtest.Flow))
		r.define("child", "RETURN pgrelay_flow.run('double', 'SELECT ($1 ->> ''n'')::int * 2', o);")
		run := r.launch(`
			PERFORM note('first'), pgrelay_flow.spawn('left', 'job', 'l'), pgrelay_flow.spawn('right', 'echo', 'r');
			v := jsonb_build_array(pgrelay_flow.await('right'), pgrelay_flow.await('left'), pgrelay_flow.await('right'));
			PERFORM pgrelay_flow.sleep('nap', '1 day');
			RETURN v || jsonb_build_array(pgrelay_flow.step('one', 'echo', 'x'), pgrelay_flow.map('many', 'echo', '{a,b,c}'),
				pgrelay_flow.map('none', 'echo', NULL), pgrelay_flow.call('sub', 'child', o), pgrelay_flow.wait_for('go'));`)
		r.is(run, "waiting", "left")
		r.steps(run, "first|ok", "left|running", "right|ok")
		r.do(`SELECT pgrelay.complete(id, '7') FROM pgrelay.lease('{job}')`)
		r.drain()
		r.is(run, "waiting", "nap")
		r.steer("hasten", run)
		r.is(run, "waiting", "go")
		r.signal(" GO\r\n", `{"by": "me"}`)
		r.is(run, "ok", `["r", 7, "r", "x", ["a", "b", "c"], [], 2, {"by": "me"}]`)
		r.ran("first", "r", "x", "a", "b", "c")
		r.want(fmt.Sprintf("SELECT string_agg(kind || attempts, ' ') FROM pgrelay_flow.steps(%d)", run),
			"run1 spawn1 spawn1 sleep0 step1 map1 map0 call1 wait_for0")
		r.want("SELECT channel, count(*) FROM pgrelay.timeline('k') WHERE channel <> 'flow:w' GROUP BY 1 ORDER BY 1", "echo|5", "job|1")
		r.want("SELECT count(*) FROM pgrelay.log WHERE channel IN ('echo', 'job') AND event_key IS NOT NULL", "0")
		r.want("SELECT name, key FROM pgrelay_flow.list_runs(p_status => ' OK')", "child|", "w|k")
		r.atRest()
	})
}

func TestARunStepReturnsItsFirstValue(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch(`RETURN jsonb_build_array(
		pgrelay_flow.run('a', 'SELECT 12345678901234567890.5 AS z, 2 AS a'),
		pgrelay_flow.run('b', 'SELECT 1 WHERE false'),
		pgrelay_flow.run('c', 'INSERT INTO effects (payload) VALUES (''c'') RETURNING payload'),
		pgrelay_flow.run('d', 'SELECT g, act(g::text) FROM generate_series(1, 3) g'),
		pgrelay_flow.run('e', '/* two */ INSERT INTO effects (payload) VALUES (''e''); SELECT act(''e2'');'),
		pgrelay_flow.run('f', 'DO $$ BEGIN PERFORM act(''f''); END $$'),
		pgrelay_flow.run('g', 'SELECT ARRAY[$1 IS NULL]'),
		pgrelay_flow.run('h', 'SELECT $1', '{"it''s": "$1"}'));`)
	r.is(run, "ok", `[12345678901234567890.5, null, "c", 1, null, null, [true], {"it's": "$1"}]`)
	r.ran("c", "1", "2", "3", "e", "e2", "f")
	r.want("SELECT count(DISTINCT xmin::text) FROM effects", "4")
}

// A command leaves the function as the text of a row.
func TestAStepsTextsAndNullsSurviveItsSuspension(t *testing.T) {
	r := newFlowRig(t, "CREATE TABLE public.texts (n serial, body text); GRANT SELECT ON public.texts TO pgrelay")
	texts := []string{`"`, `\`, `a,b`, `(,)`, `{"x": "\"\\"}`, `NULL`, " lead", "line\r\nbreak", `it's é $1 %`}
	r.do("INSERT INTO texts (body) SELECT unnest($1::text[])", texts)
	r.worker.Exec(t, "SET array_nulls = off; SET standard_conforming_strings = off")
	r.define("child", "RETURN to_jsonb(jsonb_typeof(o));")
	run := r.launch(`
		FOR v IN SELECT to_jsonb(body) FROM texts ORDER BY n LOOP
			ASSERT pgrelay_flow.run(v #>> '{}', format('SELECT jsonb_build_array($1, %L::text)', v #>> '{}'), v) = jsonb_build_array(v, v);
		END LOOP;
		ASSERT pgrelay_flow.map('all', 'echo', ARRAY(SELECT body FROM texts ORDER BY n)) = (SELECT jsonb_agg(body ORDER BY n) FROM texts);
		RETURN jsonb_build_array(
			pgrelay_flow.run('no arg', 'SELECT $1 IS NULL'), pgrelay_flow.run('null arg', 'SELECT $1 IS NULL', 'null'),
			pgrelay_flow.map('grid', 'echo', ARRAY[['a', NULL], ['', 'd']]), pgrelay_flow.call('no input', 'child', NULL));`)
	r.is(run, "ok", `[true, false, ["a", null, "", "d"], "null"]`)
	assert.Equal(t, texts, pgtest.Column[string](t, r, "SELECT step FROM pgrelay_flow.steps($1) LIMIT $2", run, len(texts)))
}

func TestADayHas24HoursWhateverTheSessionsSettings(t *testing.T) {
	r := newFlowRig(t)
	// Some of the sleeps span a change of New York's clocks, and the server reads IST as Israel's time.
	for i, zone := range []string{"America/New_York", "Asia/Kolkata"} {
		r.worker.Exec(t, "SET timezone = '"+zone+"'; SET datestyle = 'SQL, DMY'")
		r.define("w", "RETURN pgrelay_flow.sleep('s', make_interval(days => o::int));")
		r.do("SELECT pgrelay_flow.start('w', to_jsonb(days)) FROM generate_series(1, 365, 91) days")
		r.drain()
		r.want(`SELECT count(*) FROM pgrelay_flow.steps s JOIN pgrelay_flow.runs r ON r.id = s.run_id
			WHERE abs(extract(epoch FROM s.due_at - s.started_at) - r.input::int * 86400) < 600`, fmt.Sprint(5*(i+1)))
	}
}

func TestTheSameNameAndKeyIsTheSameRun(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", "RETURN note('once');")
	r.do("BEGIN; SELECT pgrelay_flow.start('w', p_key => 'k'), pgrelay_flow.signal('w', 'k', 's'); ROLLBACK")
	r.want("SELECT FROM pgrelay_flow.runs UNION ALL SELECT FROM pgrelay_flow.signals UNION ALL SELECT FROM pgrelay.queue")
	run := r.start()
	r.do("SELECT pgrelay.disable('flow:w')")
	assert.Equal(t, run, pgtest.Value[int64](t, r, "SELECT pgrelay_flow.start(' W ', '[]', 'k')"))
	r.refuses("55000", "disabled", "pgrelay_flow.start('w')")
	r.drain()
	r.ran("once")
}

func TestSignalsAreTakenInOrderAndOnce(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", `
		LOOP
			BEGIN
				v := coalesce(v, '[]') || coalesce(pgrelay_flow.wait_for('s', '1 day'), '"timeout"');
				EXIT WHEN v -> -1 = '"end"';
				RAISE 'a handler undoes no wait';
			EXCEPTION WHEN raise_exception THEN NULL;
			END;
		END LOOP;
		RETURN v;`)
	r.signal("s", "1") // before the run
	r.signal("other", "0")
	run := r.start()
	r.do("SELECT pgrelay_flow.signal('w', 'k', 's', '2'), pgrelay_flow.signal('w', 'k', 's', NULL)")
	r.drain()
	r.steer("hasten", run)
	// Both are there by the time of the pass. The signal was sent after the deadline, so the next wait gets it.
	r.do("UPDATE pgrelay_flow.steps SET due_at = now() WHERE status = 'pending'")
	r.signal("s", `"end"`)
	r.is(run, "ok", `[1, 2, null, "timeout", "timeout", "end"]`)
	r.signal("s", `"late"`)
	r.atRest()
}

func TestASignalInTimeBeatsATimerThatIsHeardFirst(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("RETURN pgrelay_flow.wait_for('s', '1 day');")
	r.do(fmt.Sprintf("SELECT pgrelay_flow.hasten(%d), pgrelay_flow.signal('w', 'k', 's', '1')", run))
	r.drain()
	r.is(run, "ok", "1")
	r.atRest()
}

func TestAFunctionMayBeReplacedOrDroppedWhileRunsWait(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM note('a'), note('b'), pgrelay_flow.wait_for('s'), note('old'); RETURN '1';")
	r.do("DROP FUNCTION w")
	r.signal("s", "1")
	r.is(run, "error", "function public.w(jsonb) does not exist. Create it, then call pgrelay_flow.retry().")
	r.write("w", "PERFORM note('new first'), note('b'), note('a'), pgrelay_flow.wait_for('s'), note('new'); RETURN '2';")
	r.steer("retry", run)
	r.is(run, "ok", "2")
	r.ran("a", "b", "new first", "new")
	r.atRest()
}

func TestMistakesInAWorkflowNameTheFixAndReachNoHandler(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ body, want string }{
		"write":            {"INSERT INTO effects (payload) VALUES ('w');", "pgrelay_flow.run()"},
		"twice":            {"PERFORM note('a');", `"a" is used twice`},
		"twice in a catch": {"LOOP BEGIN PERFORM note('b'); RAISE 'x'; EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP;", `"b" is used twice`},
		"endless await":    {"LOOP v := pgrelay_flow.await('a'); END LOOP;", "10,000 times"},
		"not spawned":      {"v := pgrelay_flow.await('x');", "pgrelay_flow.spawn()"},
		"no name":          {"PERFORM note(NULL);", "1 to 200"},
		"long name":        {"PERFORM note(repeat('n', 201));", "201 characters"},
		"long step name":   {"PERFORM pgrelay_flow.step(repeat('n', 201), 'echo');", "201 characters"},
		"no duration":      {"PERFORM pgrelay_flow.sleep('s', NULL);", "p_for"},
		"large map":        {"PERFORM pgrelay_flow.map('m', 'echo', array_fill(''::text, '{100001}'));", "100,000"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch("PERFORM note('a'); " + c.body + " RETURN '1'; EXCEPTION WHEN OTHERS THEN PERFORM note('undo'); RAISE;")
			assert.Contains(t, pgtest.Value[string](t, r, "SELECT concat(error) FROM pgrelay_flow.status($1)", run), c.want)
			r.write("w", "PERFORM note('a'); RETURN '1';")
			r.steer("retry", run)
			r.is(run, "ok", "1")
			r.want("SELECT payload FROM effects WHERE payload <> 'b'", "a")
		})
	}
}

func TestARunHasAtMostAThousandSteps(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.wait_for('s'); FOR i IN 2..2000 LOOP PERFORM pgrelay_flow.sleep('s' || i, '0'); END LOOP; RETURN '1';")
	// Most of them at once, since each pass replays all the earlier ones.
	r.do(`INSERT INTO pgrelay_flow.steps (run_id, n, name, kind, status, after_catch)
		SELECT $1, i, 's' || i, 'sleep', 'ok', false FROM generate_series(2, 970) i`, run)
	r.signal("s", "1")
	r.want("SELECT error ~ '1,000 steps.*map' FROM pgrelay_flow.list_runs()", "t")
	r.want("SELECT count(*) FROM pgrelay_flow.steps", "1000")
}

func TestStepFunctionsWorkOnlyInAWorkflow(t *testing.T) {
	r := newFlowRig(t)
	for _, call := range []string{
		"run('s', 'SELECT 1')", "step('s', 'c')", "spawn('s', 'c')", "await('s')", "map('s', 'c', '{}')",
		"request('s', 'p')", "call('s', 'w')", "sleep('s', '1 s')", "wait_for('s')",
	} {
		r.refuses("55000", "outside a workflow", "pgrelay_flow."+call)
	}
	r.refuses("55000", "only by the events", "pgrelay_flow._pass('w')")
	run := r.launch("RETURN pgrelay_flow.run('outer', 'SELECT note(''inner'')');")
	r.is(run, "error", `step "outer" failed: pgrelay_flow.run() was called outside a workflow (SQLSTATE 55000)`)
}
