package extension_test

import (
	"testing"

	"pg_relay/pg/pgtest"
)

func TestRunsInFlightSurviveADumpAndRestore(t *testing.T) {
	eachWay(t, func(t *testing.T, way pgtest.Install) {
		r := flowRigOn(t, pgtest.Shared(t).NewDB(t, way|pgtest.Flow))
		run := r.launch(`PERFORM note('a'), pgrelay_flow.spawn('j', 'job'), pgrelay_flow.sleep('nap', '1 day');
			RETURN jsonb_build_array(pgrelay_flow.await('j'), pgrelay_flow.wait_for('s'), note('b'));`)
		r.signal("s", "2")

		for _, object := range []string{"TABLE effects", "FUNCTION act", "FUNCTION note", "FUNCTION w"} {
			r.do("ALTER " + object + " OWNER TO " + pgtest.Owner)
		}
		db := dumpAndRestore(t, r.DB)
		r = flowRig{&rig{DB: db, t: t, worker: db.Connect(t, pgtest.Relay)}}
		r.do("SELECT pgrelay.complete(id, '1') FROM pgrelay.lease('{job}')")
		r.steer("hasten", run)
		r.is(run, "ok", "[1, 2, null]")
		r.ran("a", "b")
		r.atRest()
	})
}

func TestFinishedRunsFollowTheLogsRetention(t *testing.T) {
	r := newFlowRig(t)
	r.define("child", "RETURN pgrelay_flow.map('m', 'echo', '{a,b}');")
	run := r.launch("PERFORM pgrelay_flow.call('sub', 'child'); RETURN pgrelay_flow.wait_for('s');")
	r.signal("later", "1")
	r.do("SELECT pgrelay_flow.signal('w', 'no such run', 's')")
	r.drain()
	r.do("SELECT pgrelay.purge('0')")
	r.want("SELECT name, status FROM pgrelay_flow.list_runs()", "child|ok", "w|waiting")
	r.want("SELECT signal FROM pgrelay_flow.signals", "later")

	r.steer("cancel", run)
	r.do("INSERT INTO pgrelay_flow.quick_steps VALUES (1, 1)")
	r.do("SELECT pgrelay.purge('1 hour')")
	r.is(run, "cancelled", "")
	r.do("SELECT pgrelay.purge('0')")
	for _, table := range []string{"runs", "steps", "items", "signals", "cancels", "quick_steps"} {
		r.want("SELECT FROM pgrelay_flow." + table)
	}
	r.is(r.start(), "waiting", "s") // the key is free again
}

func TestOneRunsFailureLeavesItsBatchAlone(t *testing.T) {
	r := newFlowRig(t)
	r.write("w", "PERFORM pgrelay_flow.run('a', 'SELECT act($1 #>> ''{}'')', o); RETURN note('b');")
	r.do(`SELECT pgrelay_flow.define('w', 'w', '{"batch_size": 10}');
		SELECT pgrelay_flow.start('w', to_jsonb(p), p) FROM unnest('{x,raise 22012,y}'::text[]) p`)
	for pgtest.Value[bool](t, r, "SELECT EXISTS (SELECT FROM pgrelay.queue WHERE dispatched_at IS NULL)") {
		if r.worker.Try(`SELECT pgrelay._relay_run_batch(hashtextextended('flow:w', 0), array_agg(id), 10, 'single', NULL, 'public')
			FROM pgrelay.queue_pending_ids()`) != nil {
			// As the Processor does after a batch has failed.
			r.worker.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.queue_pending_ids()")
		}
	}
	r.want("SELECT key, status FROM pgrelay_flow.list_runs()", "y|ok", "raise 22012|error", "x|ok")
	r.ran("x", "y", "b", "b")
}
