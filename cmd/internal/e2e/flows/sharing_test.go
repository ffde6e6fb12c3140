package flows

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

// moodyDB has a Processor, and the workflow "w" with the steps a, b and c. Step b does what its input says, and its runs
// have come to take all three in one transaction. The table effects is then emptied.
func moodyDB(t *testing.T, settings string) *pgtest.DB {
	t.Helper()
	t.Parallel()
	db := newDB(t, pgtest.Plain)
	db.Exec(t, `
		CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED);
		GRANT ALL ON once TO pgrelay;
		CREATE FUNCTION moody(mood jsonb) RETURNS text LANGUAGE plpgsql AS $$
		BEGIN
		    INSERT INTO effects (payload) VALUES ('b');
		    CASE mood ->> 0
		    WHEN 'raise' THEN RAISE 'boom';
		    WHEN 'hang' THEN PERFORM pg_sleep(600);
		    WHEN 'die' THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(600);
		    WHEN 'collide' THEN INSERT INTO once VALUES (1), (1);
		    WHEN 'defer' THEN INSERT INTO once VALUES (1), (1); DELETE FROM once;
		    WHEN 'wait' THEN
		        BEGIN
		            PERFORM pg_advisory_xact_lock_shared(1);
		        EXCEPTION WHEN OTHERS THEN
		            RETURN 'gave up';
		        END;
		    ELSE NULL;
		    END CASE;
		    RETURN 'done';
		END $$`)
	define(t, db, "w", fmt.Sprintf(addEffect, "a")+"o := pgrelay_flow.run('b', 'SELECT moody($1)', o);"+fmt.Sprintf(addEffect, "c")+
		"RETURN o; EXCEPTION WHEN OTHERS THEN "+fmt.Sprintf(addEffect, "undo")+" RAISE;")
	db.Exec(t, "SELECT pgrelay_flow.define('w', 'w', $1::text::jsonb)", settings)
	e2e.Start(t, db)
	// On a busy machine a step can be slow by chance.
	for try, events := 0, 0; events != 1; try++ {
		require.Less(t, try, 200, "the steps never share a transaction")
		db.Exec(t, "DELETE FROM effects")
		key := fmt.Sprint("warm ", try)
		require.Equal(t, `ok "done"`, ending(t, db, start(t, db, "w", "0", key)))
		require.Equal(t, []string{"a", "b", "c"}, e2e.Effects(t, db))
		events = pgtest.Value[int](t, db, "SELECT count(*) FROM pgrelay.log WHERE event_key = $1", key)
		require.True(t, try > 0 || events == 4, "a step that is new has an event of its own")
	}
	db.Exec(t, "DELETE FROM effects")
	return db
}

func TestASharedStepThatFailsDoesSoAlone(t *testing.T) {
	t.Parallel()
	for mood, c := range map[string]struct{ settings, cause string }{
		"raise":   {"{}", "boom"},
		"collide": {"{}", "23505"},
		"die":     {"{}", "terminated three times"},
		"hang":    {`{"timeout": "2 s"}`, "57014"},
	} {
		t.Run(mood, func(t *testing.T) {
			db := moodyDB(t, c.settings)
			run := start(t, db, "w", `"`+mood+`"`, "k")
			require.Regexp(t, `^error step "b" failed: .*`+c.cause, ending(t, db, run))
			require.Equal(t, []string{"a", "undo"}, e2e.Effects(t, db))
			require.Equal(t, []string{"a|ok|1", "b|error|1", "undo|ok|1"}, db.Lines(t, "SELECT step, status, attempts FROM pgrelay_flow.steps($1)", run))
		})
	}
}

func TestASharedStepThatWaitsForALockLetsTheOthersCommit(t *testing.T) {
	db := moodyDB(t, "{}")
	db.Exec(t, "SELECT pg_advisory_lock(1)")
	run := start(t, db, "w", `"wait"`, "k")
	db.Await(t, "SELECT EXISTS (SELECT FROM pgrelay_flow.steps($1) WHERE step = 'b')", run)
	require.Equal(t, []string{"a"}, e2e.Effects(t, db))
	db.Exec(t, "SELECT pg_advisory_unlock(1)")
	require.Equal(t, `ok "done"`, ending(t, db, run))
	require.Equal(t, []string{"a", "b", "c"}, e2e.Effects(t, db))
}

func TestCancelReachesASharedStep(t *testing.T) {
	db := moodyDB(t, "{}")
	run := start(t, db, "w", `"hang"`, "k")
	db.Await(t, `SELECT EXISTS (SELECT FROM pgrelay.running() r JOIN pg_stat_activity USING (pid)
		WHERE wait_event = 'PgSleep' AND running_for > '100 ms')`)
	db.Exec(t, "SELECT pgrelay_flow.cancel($1)", run)
	require.Equal(t, "cancelled", ending(t, db, run))
	// The server signals a cancel request twice. If the second comes late, it rolls back step a too, and nothing is left to undo.
	require.Contains(t, []string{"a undo", ""}, strings.Join(e2e.Effects(t, db), " "))
}

func TestARunThatIsCancelledInABacklogSharesNoStep(t *testing.T) {
	db := moodyDB(t, "{}")
	db.Exec(t, "SELECT pgrelay.pause_channel('flow:w')")
	run := start(t, db, "w", "0", "k")
	db.Exec(t, "SELECT pgrelay_flow.cancel($1), pgrelay.resume_channel('flow:w')", run)
	require.Equal(t, "cancelled", ending(t, db, run))
	require.Empty(t, e2e.Effects(t, db))
}

// Only a step with an event of its own is recorded as one that a cancel must spare.
func TestAQuickStepThatUndoesDoesNotShare(t *testing.T) {
	db := moodyDB(t, "{}")
	for round := range 5 {
		run := start(t, db, "w", `"raise"`, fmt.Sprint(round))
		require.Regexp(t, "^error", ending(t, db, run))
		require.Equal(t, []string{"undo"}, db.Lines(t, "SELECT name FROM pgrelay_flow.steps WHERE run_id = $1 AND undoes", run))
	}
}

func TestAStepsDeferredTriggersCountTowardsItsTime(t *testing.T) {
	t.Parallel()
	db := newDB(t, pgtest.Plain)
	db.Exec(t, `
		CREATE SEQUENCE firings;
		GRANT ALL ON firings TO pgrelay;
		CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('firings'), pg_sleep(0.06); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()`)
	define(t, db, "w", fmt.Sprintf(addEffect, "a")+"RETURN o;")
	e2e.Start(t, db)
	for round := range 5 {
		require.Equal(t, "ok 1", ending(t, db, start(t, db, "w", "1", fmt.Sprint(round))))
	}
	require.Equal(t, []string{"5"}, db.Lines(t, "SELECT last_value FROM firings"), "a slow step is not tried first")
}

func TestSharedStepsInABatchKeepTheirOwnOutcomes(t *testing.T) {
	db := moodyDB(t, `{"batch_size": 10}`)
	for _, moods := range []string{"{0,defer,0}", "{0,raise,collide,defer}"} {
		db.Exec(t, "SELECT pgrelay_flow.start('w', to_jsonb(mood)) FROM unnest($1::text::text[]) mood", moods)
		db.Await(t, "SELECT bool_and(finished_at IS NOT NULL) FROM pgrelay_flow.list_runs()")
	}
	require.Equal(t, []string{"a|7", "b|5", "c|5", "undo|2"}, db.Lines(t, "SELECT payload, count(*) FROM effects GROUP BY 1 ORDER BY 1"))
}

// A pass is handed the marks of 16 quick steps, and looks up any other.
func TestEveryQuickStepOfAWorkflowMayShare(t *testing.T) {
	t.Parallel()
	db := newDB(t, pgtest.Plain)
	const body = "RETURN pgrelay_flow.run(o::text, 'SELECT 1');"
	define(t, db, "w", body)
	define(t, db, "twin", body)
	e2e.Start(t, db)
	events := func(workflow string, step, try int) int {
		key := fmt.Sprint(workflow, step, " ", try)
		require.Equal(t, "ok 1", ending(t, db, start(t, db, workflow, fmt.Sprint(step), key)))
		return pgtest.Value[int](t, db, "SELECT count(*) FROM pgrelay.log WHERE event_key = $1", key)
	}
	for step := range 40 {
		require.Equal(t, 2, events("w", step, 0), "a step that is new has an event of its own")
		// On a busy machine a step can be slow by chance.
		for try := 1; events("w", step, try) != 1; try++ {
			require.Less(t, try, 200, "step %d never shares a transaction", step)
		}
	}
	require.Equal(t, 2, events("twin", 0, 0), "another workflow's step is another step")
}

func TestStepsThatMustNotShareHaveEventsOfTheirOwn(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"a rate limit": `SELECT pgrelay_flow.define('w', 'w', '{"rate_limit": 1000}')`,
		"a trigger that sharing would defer": `
			CREATE FUNCTION idle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
			CREATE CONSTRAINT TRIGGER idle AFTER INSERT ON effects DEFERRABLE FOR EACH ROW EXECUTE FUNCTION idle()`,
		"a role": `SELECT pgrelay_flow.define('w', 'w', jsonb_build_object('role', current_user))`,
	} {
		t.Run(name, func(t *testing.T) {
			db := moodyDB(t, "{}")
			db.Exec(t, change)
			require.Equal(t, `ok "done"`, ending(t, db, start(t, db, "w", "0", "k")))
			require.Equal(t, []string{"4"}, db.Lines(t, "SELECT count(*) FROM pgrelay.log WHERE event_key = 'k'"))
		})
	}
}
