package extension_test

import (
	"fmt"
	"testing"

	"pg_relay/pg/pgtest"
)

func TestCancelEndsWhatARunWaitsForAndItsHandlerStillRuns(t *testing.T) {
	t.Parallel()
	for kind, call := range map[string]string{
		"sleep": "sleep('s', '1 day')", "wait_for": "wait_for('s', '1 day')", "step": "step('s', 'job')", "map": "map('s', 'job', '{a,b}')",
		"spawn": "spawn('s', 'job'), pgrelay_flow.await('s')",
	} {
		t.Run(kind, func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch("PERFORM note('a'), pgrelay_flow." + call + ", note('b');" + undoOnError)
			r.want(fmt.Sprintf("SELECT pgrelay_flow.cancel(%d), pgrelay_flow.cancel(%[1]d)", run), "t|f")
			r.drain()
			r.is(run, "cancelled", "")
			r.steps(run, "a|ok", "s|cancelled", "undo RF002|ok")
			r.ran("a", "undo RF002")
			r.atRest()
		})
	}
}

func TestCancelReachesACalledRunWhoseHandlerRunsFirst(t *testing.T) {
	r := newFlowRig(t)
	r.define("child", "PERFORM pgrelay_flow.sleep('s', '1 day'); RETURN '1'; EXCEPTION WHEN OTHERS THEN PERFORM note('child'); RAISE;")
	r.steer("cancel", r.launch("PERFORM pgrelay_flow.call('s', 'child');"+undoOnError))
	r.want("SELECT name, status FROM pgrelay_flow.list_runs()", "child|cancelled", "w|cancelled")
	r.ran("child", "undo RF002")
	r.atRest()
}

func TestNoHandlerOvertakesAJobThatIsStillRunning(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.step('s', 'job'), note('b');" + undoOnError)
	job := pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.lease('{job}')")
	r.steer("cancel", run)
	r.ran()
	// It ends well before its worker hears of the cancel, which the next step then raises.
	r.do("SELECT pgrelay.complete($1)", job)
	r.drain()
	r.is(run, "cancelled", "")
	r.steps(run, "s|ok", "b|cancelled", "undo RF002|ok")
	r.atRest()
}

func TestCancelStopsARunStepThatHasNotCommitted(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", "PERFORM pgrelay_flow.wait_for('s'), note('a');"+undoOnError)
	run := r.start()
	r.do("SELECT pgrelay_flow.signal('w', 'k', 's')")
	r.worker.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.queue_pending_ids()")
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.ran("undo RF002")
	r.atRest()
}

func TestCancelBeforeTheFirstStepRunsNothing(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", "PERFORM note('a'); RETURN '1';")
	run := pgtest.Value[int64](t, r, "SELECT pgrelay_flow.start('w')")
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.ran()
	r.atRest()
}

func TestNewsAheadOfACancelBeginsNoStep(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"step('s', 'echo')", "spawn('s', 'echo')", "map('s', 'echo', '{a,b}')", "call('s', 'child')"} {
		t.Run(call, func(t *testing.T) {
			r := newFlowRig(t)
			r.define("child", "RETURN note('child');")
			r.launch(`IF o <> '{}' THEN PERFORM pgrelay_flow.wait_for('go'); END IF; RETURN pgrelay_flow.` + call + ";")
			r.do("SELECT pgrelay_flow.start('w'), pgrelay_flow.signal('w', 'k', 'go')")
			r.want("SELECT pgrelay_flow.cancel(id) FROM pgrelay_flow.list_runs()", "t", "t")
			r.drain()
			r.want("SELECT name, status FROM pgrelay_flow.list_runs()", "w|cancelled", "w|cancelled")
			r.want("SELECT FROM pgrelay.queue WHERE channel <> 'flow:w'")
			r.atRest()
		})
	}
}

func TestASpawnThatACancelForestallsRaises(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.wait_for('paid'), pgrelay_flow.spawn('ship', 'echo', 'ship');" + undoOnError)
	r.do("SELECT pgrelay_flow.signal('w', 'k', 'paid')")
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.ran("undo RF002")
}

func TestACancelBehindTheLastNewsStopsNothing(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.spawn('ship', 'job'), pgrelay_flow.wait_for('paid');" + undoOnError)
	r.do("SELECT pgrelay_flow.signal('w', 'k', 'paid')")
	r.steer("cancel", run)
	r.is(run, "ok", "1")
	r.want("SELECT count(*) FROM pgrelay.lease('{job}')", "1")
}

func TestCancelDoesNotHoldAHandlerForItsOwnBranch(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch(`PERFORM note('reserve'); RAISE 'no';
		EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.spawn('mail', 'job'), pgrelay_flow.wait_for('ack'), note('release'); RAISE;`)
	r.do("SELECT pgrelay_flow.signal('w', 'k', 'ack')")
	r.steer("cancel", run)
	r.is(run, "error", "no")
	r.ran("reserve", "release")
}

func TestACancelOutlastsAStepThatOnlySeemedToUndo(t *testing.T) {
	t.Parallel()
	for _, ended := range []bool{true, false} {
		t.Run(fmt.Sprint("ended ", ended), func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch(`PERFORM pgrelay_flow.spawn('branch', 'job');
				BEGIN PERFORM pgrelay_flow.run('s', 'SELECT 1 / 0'); EXCEPTION WHEN SQLSTATE 'RF001' THEN NULL; END;
				PERFORM pgrelay_flow.wait_for('go'), note('invoice');
				SELECT to_jsonb(n) INTO STRICT v FROM effects;
				RETURN note('charge');`)
			if ended {
				r.do("SELECT pgrelay_flow.signal('w', 'k', 'go')")
				r.process(pgtest.Value[int64](t, r, "SELECT max(id) FROM pgrelay.queue"), "ok")
			}
			r.steer("cancel", run)
			r.signal("go", "1")
			r.is(run, "cancelled", "")
			r.ran("invoice")
			r.atRest()
		})
	}
}

func TestAHandlerMayAwaitABranchThatWasNeverSpawned(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch(`PERFORM pgrelay_flow.wait_for('paid'), pgrelay_flow.spawn('a', 'job'); RETURN pgrelay_flow.await('a');
		EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.await('a'), note('release'); RAISE;`)
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.ran("release")
}

func TestAStepWhoseEventIsCancelledHasFailed(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.step('s', 'job');" + undoOnError)
	r.do("SELECT pgrelay.cancel_all('job')")
	r.drain()
	r.steps(run, "s|error", "undo RF001|ok")
}

func TestARunOfAWorkflowThatIsGoneCanBeCancelled(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.spawn('j', 'job'), pgrelay_flow.sleep('s', '1 day');" + undoOnError)
	r.do("SELECT pgrelay.unregister('flow:w')")
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.want("SELECT channel FROM pgrelay.queue WHERE dispatched_at IS NULL")
}

func TestNoHandlerOvertakesABranchThatIsStillRunning(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch("PERFORM pgrelay_flow.spawn('j', 'job'), pgrelay_flow.sleep('s', '1 day');" + undoOnError)
	job := pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.lease('{job}')")
	r.steer("cancel", run)
	r.ran()
	r.do("SELECT pgrelay.complete($1)", job)
	r.drain()
	r.is(run, "cancelled", "")
	r.steps(run, "j|ok", "s|cancelled", "undo RF002|ok")
	r.atRest()
}

func TestAHandlerRunsIfACancelledRunFailsAtTheSameTime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ end, status, detail, undo string }{
		"its job fails":       {"fail(%d, 'no', p_retry => false)", "cancelled", "", "undo RF002"},
		"the function raises": {"complete(%d)", "error", "no label", "undo P0001"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch("IF pgrelay_flow.step('s', 'job') IS NULL THEN RAISE 'no label'; END IF;" + undoOnError)
			job := pgtest.Value[int64](t, r, "SELECT id FROM pgrelay.lease('{job}')")
			r.steer("cancel", run)
			r.do("SELECT pgrelay." + fmt.Sprintf(c.end, job))
			r.drain()
			r.is(run, c.status, c.detail)
			r.ran(c.undo)
			r.atRest()
		})
	}
}

func TestCancelLeavesAHandlerToUndoAFailure(t *testing.T) {
	t.Parallel()
	for passes := range 4 {
		t.Run(fmt.Sprint(passes), func(t *testing.T) {
			r := newFlowRig(t)
			run := r.launch(`PERFORM pgrelay_flow.wait_for('s'); RAISE 'no';
				EXCEPTION WHEN OTHERS THEN PERFORM note('a'), note('b'), pgrelay_flow.step('c', 'echo', 'c'), note('d'); RAISE;`)
			r.do("SELECT pgrelay_flow.signal('w', 'k', 's')")
			for range passes {
				r.worker.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.queue_pending_ids()")
			}
			r.steer("cancel", run)
			r.is(run, "error", "no")
			r.ran("a", "b", "c", "d")
			r.atRest()
		})
	}
}

func TestCancelLeavesEveryKindOfStepInAHandlerAlone(t *testing.T) {
	t.Parallel()
	for _, call := range []string{
		"step('u', 'job')", "spawn('u', 'job'), pgrelay_flow.await('u')", "map('u', 'job', '{1,2}')",
		"call('u', 'child')", "sleep('u', '1 day')", "wait_for('u')",
	} {
		t.Run(call, func(t *testing.T) {
			r := newFlowRig(t)
			r.define("child", "RETURN pgrelay_flow.wait_for('never');")
			run := r.launch("PERFORM note('a'); RAISE 'no'; EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow." + call + "; RAISE;")
			r.steer("cancel", run)
			r.is(run, "waiting", "u")
		})
	}
}

func TestCancelStopsARunThatHasRecoveredFromAFailure(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch(`BEGIN PERFORM pgrelay_flow.run('s', 'SELECT 1 / 0');
		EXCEPTION WHEN OTHERS THEN PERFORM pgrelay_flow.step('instead', 'job'); END;` + undoOnError)
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.steps(run, "s|error", "instead|cancelled", "undo RF002|ok")
}

func TestCancelStopsWorkThatWouldRaiseLongAfterAFailureWasCaught(t *testing.T) {
	r := newFlowRig(t)
	run := r.launch(`BEGIN PERFORM pgrelay_flow.run('s', 'SELECT 1 / 0'); EXCEPTION WHEN OTHERS THEN NULL; END;
		IF pgrelay_flow.wait_for('paid', '0') IS NULL THEN
		    PERFORM pgrelay_flow.sleep('grace', '30 days'), note('close');
		    RAISE 'not paid';
		END IF;
		RETURN '1';`)
	r.is(run, "waiting", "grace")
	r.steer("cancel", run)
	r.is(run, "cancelled", "")
	r.ran()
}
