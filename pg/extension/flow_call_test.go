package extension_test

import (
	"fmt"
	"testing"

	"pg_relay/pg/pgtest"
)

// child returns the latest run of the workflow "child".
func (r flowRig) child() int64 {
	r.t.Helper()
	return pgtest.Value[int64](r.t, r, "SELECT id FROM pgrelay_flow.list_runs('child', p_limit => 1)")
}

func TestACalledRunIsRetriedThroughItsCaller(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('x')")
	r.define("child", "PERFORM note('once'); RETURN pgrelay_flow.step('s', 'picky', 'x');")
	run := r.launch("RETURN pgrelay_flow.call('sub', 'child');")
	r.refuses("55000", "cannot be retried by itself", "pgrelay_flow.retry(id) FROM pgrelay_flow.list_runs('child')")
	r.do("DELETE FROM broken")
	r.steer("retry", run)
	r.is(run, "ok", `"x"`)
	r.ran("once", "x")
}

func TestACalledRunWhoseHandlerFailedAfterACancelCanBeRetried(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('child')")
	r.define("child", "PERFORM pgrelay_flow.sleep('s', '1 day'); EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.step('undo', 'picky', 'child'); RAISE;")
	r.steer("cancel", r.launch("PERFORM pgrelay_flow.call('s', 'child');"+undoOnError))
	r.do("DELETE FROM broken")
	r.steer("retry", r.child())
	r.want("SELECT name, status FROM pgrelay_flow.list_runs()", "child|cancelled", "w|cancelled")
	r.ran("undo RF002", "child")
	r.atRest()
}

func TestACalledRunThatACancelSparedCanBeRetriedByItself(t *testing.T) {
	r := newFlowRig(t)
	r.define("child", "PERFORM note('a'); RAISE 'no'; EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.step('undo', 'job'); RAISE;")
	run := r.launch("RETURN pgrelay_flow.call('sub', 'child');")
	r.steer("cancel", run)
	r.do("SELECT pgrelay.fail(id, 'down', p_retry => false) FROM pgrelay.lease('{job}')")
	r.drain()
	r.is(run, "cancelled", "")
	r.steer("retry", r.child())
	r.is(r.child(), "waiting", "undo")
}

func TestRetryDoesNotRepeatTheStepsOfACancelledCall(t *testing.T) {
	r := newFlowRig(t)
	r.define("child", "PERFORM note('charge'); RETURN pgrelay_flow.sleep('s', '1 day');")
	run := r.launch("RETURN pgrelay_flow.call('sub', 'child');")
	r.steer("cancel", r.child())
	r.refuses("55000", "cancelled after it had begun steps", fmt.Sprintf("pgrelay_flow.retry(%d)", run))
}

func TestRetryTakesTheAnswerOfACallThatWasRetriedByItself(t *testing.T) {
	t.Parallel()
	for _, ended := range []bool{true, false} {
		t.Run(fmt.Sprint("ended ", ended), func(t *testing.T) {
			r := newFlowRig(t)
			r.define("child", "PERFORM note('charge'), pgrelay_flow.step('s', 'job'); RAISE 'bug';")
			run := r.launch("RETURN pgrelay_flow.call('sub', 'child');")
			job := pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.lease('{job}')")
			r.steer("cancel", r.child())
			r.do("SELECT pgrelay.complete($1)", job)
			r.drain()
			r.is(run, "error", `step "sub" failed: bug`)

			r.write("child", "PERFORM note('charge'), pgrelay_flow.step('s', 'job'); RETURN '1';")
			r.do("SELECT pgrelay_flow.retry($1)", r.child())
			if ended {
				r.drain()
			}
			r.steer("retry", run)
			r.is(run, "ok", "1")
			r.ran("charge")
		})
	}
}

func TestRetryOfACancelledCallerCancelsTheCall(t *testing.T) {
	r := newFlowRig(t, pickyFixtures, "INSERT INTO broken VALUES ('x')", "SELECT pgrelay.pause_channel('picky')")
	r.define("child", "PERFORM pgrelay_flow.step('s', 'picky', 'x'); RETURN pgrelay_flow.wait_for('never');")
	run := r.launch("RETURN pgrelay_flow.call('sub', 'child');")
	// The cancel comes between the child's failure and the caller's hearing of it.
	r.do("SELECT pgrelay.pause_channel('flow:w'), pgrelay.resume_channel('picky')")
	r.drain()
	r.do("SELECT pgrelay.resume_channel('flow:w'); DELETE FROM broken")
	r.steer("cancel", run)
	r.steer("retry", run)
	r.want("SELECT name, status FROM pgrelay_flow.list_runs()", "child|cancelled", "w|cancelled")
	r.ran()
}
