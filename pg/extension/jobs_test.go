package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

const runStatuses = "SELECT status FROM pgrelay.schedule_runs()"

func TestScheduleOnTheLastDayOfTheMonth(t *testing.T) {
	db := scheduled(t)
	const days = "SELECT to_char(run AT TIME ZONE 'UTC', 'MM-DD') FROM pgrelay.next_runs($1, 'UTC', '2028-01-20Z', 3) run"
	assert.Equal(t, []string{"01-31", "02-29", "03-31"}, db.Lines(t, days, "0 0 L * *"))
	assert.Equal(t, []string{"01-31", "02-15", "02-29"}, db.Lines(t, days, "0 0 15,$ * *"))
	assert.Equal(t, []string{"02-29", "02-28", "02-28"}, db.Lines(t, days, "0 0 l feb *"))
	assert.Equal(t, []string{"01-25", "01-31", "02-01"}, db.Lines(t, days, "0 0 L * tue"))
	assert.Empty(t, db.Lines(t, days, " @Reboot "))
	refusesWith(t, db, "22023", "valid weekday", "SELECT pgrelay.next_runs('0 0 * * L')")
}

func TestSchedulePauseDropsItsTicks(t *testing.T) {
	db := scheduled(t)
	oweTicks(t, db)
	fireSchedules(t, db)
	oweTicks(t, db)
	db.Exec(t, "SELECT pgrelay.pause_schedule(' JOB')")
	assert.Equal(t, "none", fireSchedules(t, db))
	db.Exec(t, "SELECT pgrelay.resume_schedule('job')")
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Len(t, queuedPayloads(t, db), 1)

	db.Exec(t, "SELECT pgrelay.pause_schedule('job'), pgrelay.schedule('job', '1 second', 'work', 'now'), pgrelay.run_schedule('job')")
	assert.Equal(t, "none", fireSchedules(t, db), "new timing leaves it paused")
	assert.Equal(t, []string{"tick", "now"}, queuedPayloads(t, db))
	refusesWith(t, db, "42704", "no schedule", "SELECT pgrelay.pause_schedule('jbo')")
}

func TestScheduleSkipsOverlapsAndItsRunsArePurged(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, `SELECT pgrelay.alter_channel('work', '{"skip_overlap": true}')`)
	tick := func() { oweTicks(t, db); fireSchedules(t, db) }
	tick()
	tick()
	db.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.queue")
	tick()
	assert.Equal(t, []string{"waiting", "skipped", "ok"}, db.Lines(t, runStatuses))
	assert.Equal(t, []string{"waiting", "skipped"}, db.Lines(t, "SELECT status FROM pgrelay.schedule_runs('JOB', 2)"))
	db.Exec(t, "SELECT pgrelay.purge('0')")
	assert.Equal(t, []string{"waiting"}, db.Lines(t, runStatuses))
}

func TestScheduleWakesTheSleeperThatFiresIt(t *testing.T) {
	db := scheduled(t)
	oweTicks(t, db)
	assert.Contains(t, db.Psql(t, pgtest.Superuser, "LISTEN pg_relay; SELECT pgrelay._rest(true, false); SELECT pgrelay._relay_fire_schedules('single')"),
		pgtest.Value[string](t, db, "SELECT channel_key || ' ' || id FROM pgrelay.queue"))
}

func TestCronTouchesOnlyWhatItCreated(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, "SELECT pgrelay.register('cron:mine', 'SELECT 1'), pgrelay.schedule('mine', '@daily', 'cron:mine'), pgrelay.unschedule('mine')")
	refusesWith(t, db, "42710", `channel "cron:Mine" exists`, "SELECT pgrelay.cron('Mine', '@daily', 'SELECT 2')")
	refusesWith(t, db, "42710", `schedule "JOB" exists`, "SELECT pgrelay.cron('JOB', '@daily', 'SELECT 2')")

	db.Exec(t, "SELECT pgrelay.cron(name, '@daily', 'SELECT 2') FROM unnest('{a,A,b}'::text[]) name")
	refusesWith(t, db, "42710", "belongs to a job", "SELECT pgrelay.schedule('a', '@daily', 'work')")
	db.Exec(t, "SELECT pgrelay.unregister('cron:b'), pgrelay.register('cron:b', 'SELECT 3')")
	refusesWith(t, db, "42710", `channel "cron:b" exists`, "SELECT pgrelay.cron('b', '@daily', 'SELECT 2')")
	db.Exec(t, "SELECT pgrelay.unschedule('a'), pgrelay.unschedule('b')")
	assert.ElementsMatch(t, []string{"Work", "cron:b", "cron:mine"}, db.Lines(t, "SELECT channel FROM pgrelay.list()"))
}

func TestCronOfARoleIsProtected(t *testing.T) {
	db := scheduled(t)
	ours, theirs := db.Connect(t, db.NewRole(t, "ours", "user")), db.Connect(t, db.NewRole(t, "theirs", "user"))
	ours.Exec(t, "SELECT pgrelay.cron('j', '@daily', 'SELECT 1')")
	for _, call := range []string{"cron('j', '@daily', 'SELECT 2')", "schedule('j', '@hourly', 'cron:j')", "schedule('j', '@daily', 'work')",
		"schedule('k', '@daily', 'cron:j')", "unschedule('j')", "pause_schedule('j')", "resume_schedule('j')", "run_schedule('j')"} {
		assert.Equal(t, "42501", pgtest.SQLState(theirs.Try("SELECT pgrelay."+call)), call)
	}
	ours.Exec(t, "SELECT pgrelay.pause_schedule('j'), pgrelay.run_schedule('j'), pgrelay.unschedule('j')")
}

func TestCronKnowsWhichCommandsNeedAScript(t *testing.T) {
	db := scheduled(t)
	for command, want := range map[string]bool{
		"vacuum": true, "-- nightly\n DELETE FROM t; /* then */ VACUUM t;": true, "CALL p()": true, "CREATE INDEX CONCURRENTLY ON t (a)": true,
		"ALTER TABLE t DETACH PARTITION p CONCURRENTLY": true, "BEGIN; SELECT 1; COMMIT": true, "DO $$ BEGIN COMMIT; END $$": true, "CLUSTER": true,
		"REFRESH MATERIALIZED VIEW CONCURRENTLY v": false, "SELECT 'a; vacuum', $x$; call $1 $x$ -- ; vacuum": false, "ANALYZE": false,
		"DO $$ BEGIN PERFORM 1; END $$": false, "DELETE FROM calls": false, "CLUSTER t": false,
	} {
		assert.Equal(t, want, pgtest.Value[bool](t, db, "SELECT pgrelay._user_needs_script($1)", command), command)
	}
}

func TestCronJobsSurviveADump(t *testing.T) {
	eachWay(t, func(t *testing.T, way pgtest.Install) {
		db := pgtest.Shared(t).NewDB(t, way)
		db.Psql(t, pgtest.Owner, "SELECT pgrelay.cron('j', '@daily', 'SELECT 1'), pgrelay.run_schedule('j'), pgrelay.pause_schedule('j')")
		restored := dumpAndRestore(t, db)
		assert.Equal(t, "none", fireSchedules(t, restored))
		restored.Exec(t, "SELECT pgrelay.process_one(id) FROM pgrelay.queue")
		assert.Equal(t, []string{"ok|1 row"}, restored.Lines(t, "SELECT status, detail FROM pgrelay.schedule_runs()"))
		restored.Exec(t, "SELECT pgrelay.unschedule('j')")
		assert.Empty(t, restored.Lines(t, "SELECT channel FROM pgrelay.list()"))
	})
}

func TestCronWaitsForAnOlderNodeButPlainSchedulesDoNot(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.set_node(1)`, `SELECT pgrelay._note_heartbeat((1, 2, 1, now(), 'multi-node', '{}'))`)
	r.do(`SELECT pgrelay.schedule('job', '` + pgtest.FarCron + `', 'c'), pgrelay.run_schedule('job')`)
	for _, call := range []string{"cron('j', '@daily', 'SELECT 1')", "pause_schedule('job')", "schedule('j', '0 0 L * *', 'c')", "schedule('j', '@restart', 'c')"} {
		r.refuses("55000", "every node", "pgrelay."+call)
	}
	oweTicks(t, r.DB)
	r.do(fireAll)
	r.want(runStatuses, "waiting", "waiting")
}
