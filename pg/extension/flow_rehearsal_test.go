package extension_test

import (
	"fmt"
	"testing"

	"pg_relay/pg/pgtest"
)

func TestAConflictInTheFunctionRepeatsThePassAndUndoesNothing(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"40001", "40P01", "55P03"} {
		t.Run(state, func(t *testing.T) {
			r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('conflict')")
			run := r.launch("PERFORM note('a'); IF EXISTS (TABLE broken) THEN RAISE SQLSTATE '" + state + "'; END IF; PERFORM note('b');" + undoOnError)
			r.is(run, "running", "")
			r.do("DELETE FROM broken")
			r.hasten(pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.queue WHERE dispatched_at IS NULL"))
			r.drain()
			r.is(run, "ok", "1")
			r.ran("a", "b")
		})
	}
}

// The conflict comes before the block's first step, so that no step's count shows the catch.
func TestAConflictReachesNoHandlerWhereverItStands(t *testing.T) {
	t.Parallel()
	const (
		steps = `IF EXISTS (TABLE broken) THEN RAISE lock_not_available; END IF;
			PERFORM pgrelay_flow.run('a', 'SELECT act(''a'')'), pgrelay_flow.wait_for('go'); RETURN '1';`
		undo  = ` WHEN OTHERS THEN PERFORM pgrelay_flow.run('undo', 'SELECT act(''undo'')'); `
		plain = steps + "EXCEPTION" + undo + "RAISE;"
	)
	for name, c := range map[string]struct{ language, body string }{
		"after a comment":       {"plpgsql", "BEGIN " + steps + "EXCEPTION -- we can't; so\n" + undo + "RAISE; END"},
		"in a called function":  {"plpgsql", "BEGIN RETURN called(o); END"},
		"with an odd name":      {"plpgsql", `BEGIN RETURN "Odd name"(o); END`},
		"behind a SQL function": {"sql", "SELECT called(o)"},
		"that lets it through": {"plpgsql",
			"BEGIN " + steps + "EXCEPTION WHEN transaction_rollback OR lock_not_available OR read_only_sql_transaction THEN RAISE;" + undo + "RETURN '0'; END"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFlowRig(t, pickyFixtures)
			r.write("called", plain)
			r.write(`"Odd name"`, plain)
			r.do(fmt.Sprintf("CREATE FUNCTION w(o jsonb) RETURNS jsonb LANGUAGE %s AS $$ %s $$; SELECT pgrelay_flow.define('w', 'w')", c.language, c.body))
			run := r.start()
			r.do("INSERT INTO broken VALUES ('conflict')")
			r.signal("go", "1")
			r.do("DELETE FROM broken")
			r.hasten(pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.queue WHERE dispatched_at IS NULL"))
			r.drain()
			r.is(run, "ok", "1")
			r.ran("a")
		})
	}
}

func TestCodeWithoutAHandlerIsNotTriedAheadOfItsSteps(t *testing.T) {
	r := newFlowRig(t)
	r.write("called", "PERFORM note('a'); IF o IS NULL THEN RAISE EXCEPTION 'no input'; END IF; RETURN CASE WHEN true THEN o END;")
	r.is(r.launch("PERFORM called(o); IF NOT EXISTS (TABLE effects) THEN DELETE FROM effects; END IF; RETURN '1';"), "ok", "1")
}

func TestAStepNameThatChangesInEveryPassFailsTheRun(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM note(gen_random_uuid()::text);" + undoOnError)
	r.want("SELECT status, error ~ 'Give it a name that stays the same' FROM pgrelay_flow.list_runs()", "error|t")
	r.atRest()
	r.write("w", "PERFORM note('a');"+undoOnError)
	r.steer("retry", run)
	r.is(run, "ok", "1")
	r.ran("a")
}

func TestARunWhoseHandlerHasUndoneAWriteCannotBeRetried(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM note('a'); DELETE FROM effects; EXCEPTION WHEN OTHERS THEN v := pgrelay_flow.run('undo', 'SELECT 1'); RAISE;")
	r.refuses("55000", `step "undo" began after a failure`, fmt.Sprintf("pgrelay_flow.retry(%d)", run))
}

func TestAWriteReachesNoHandlerWithTheCompanionInTheSearchPath(t *testing.T) {
	r := newFlowRig(t)
	r.worker.Exec(t, "SET search_path = public, pgrelay_flow")
	r.launch("PERFORM run('a', 'SELECT 1'); DELETE FROM effects;" + undoOnError)
	r.want("SELECT error ~ 'read-only' FROM pgrelay_flow.list_runs()", "t")
	r.ran()
}
