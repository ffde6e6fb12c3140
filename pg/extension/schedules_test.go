package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

// scheduled has one schedule, "job", whose yearly tick falls due only through oweTicks.
func scheduled(t *testing.T) *pgtest.DB {
	t.Helper()
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('Work', 'SELECT 1'); SELECT pgrelay.schedule('job', '`+pgtest.FarCron+`', 'work', 'tick')`)
	return db
}

func queuedPayloads(t *testing.T, db *pgtest.DB) []string {
	t.Helper()
	return db.Lines(t, "SELECT payload FROM pgrelay.queue ORDER BY id")
}

// oweTicks leaves every schedule as an outage of three years would.
func oweTicks(t *testing.T, db *pgtest.DB) {
	t.Helper()
	db.Exec(t, `UPDATE pgrelay.schedules SET first_run_at = now() - interval '3 years';
		UPDATE pgrelay.schedule_progress SET next_run_at = now() - interval '3 years'`)
}

// fireSchedules runs one pass and says when it asks for the next: none, now, soon or tick.
func fireSchedules(t *testing.T, db pgtest.Querier) string {
	t.Helper()
	return pgtest.Value[string](t, db, `SELECT CASE WHEN at IS NULL THEN 'none' WHEN at <= now() THEN 'now'
		WHEN to_char(at AT TIME ZONE 'UTC', 'FMMI FMHH24 FMDD FMMM *') = '`+pgtest.FarCron+`' AND at < now() + interval '1 year' THEN 'tick'
		WHEN at < clock_timestamp() + interval '61 seconds' THEN 'soon' ELSE at::text END
		FROM pgrelay._relay_fire_schedules('single') AS at`)
}

func TestScheduleFiresMissedTicksOnce(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, "BEGIN")
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Equal(t, "true", pgtest.Value[string](t, db, "SELECT (pg_current_xact_id_if_assigned() IS NULL)::text"), "an idle pass writes nothing")
	db.Exec(t, "COMMIT")
	assert.Empty(t, queuedPayloads(t, db))

	oweTicks(t, db)
	definition := pgtest.Value[string](t, db, "SELECT xmin::text FROM pgrelay.schedules")
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Equal(t, []string{"tick"}, queuedPayloads(t, db))
	assert.Equal(t, definition, pgtest.Value[string](t, db, "SELECT xmin::text FROM pgrelay.schedules"), "firing leaves the definition alone")
	assert.Equal(t, "job Work t t t", pgtest.Value[string](t, db, `SELECT concat_ws(' ', name, channel, next_run_at > now(), last_run_at <= now(), last_error IS NULL)
		FROM pgrelay.list_schedules()`))
}

func TestScheduleFiresOnceAcrossSessions(t *testing.T) {
	db := scheduled(t)
	other := db.Connect(t, pgtest.Relay)
	for end, want := range map[string]string{"COMMIT": "the holder's event", "ROLLBACK": "the other's event"} {
		db.Exec(t, "DELETE FROM pgrelay.queue")
		oweTicks(t, db)
		db.Exec(t, "BEGIN")
		assert.Equal(t, "tick", fireSchedules(t, db))
		assert.Equal(t, "soon", fireSchedules(t, other))
		db.Exec(t, end)
		assert.Equal(t, "tick", fireSchedules(t, other))
		assert.Len(t, queuedPayloads(t, db), 1, want)
	}
}

func TestScheduleRaceFiresEachOnce(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, "SELECT pgrelay.schedule('job' || n, '"+pgtest.FarCron+"', 'work', n::text) FROM generate_series(1, 619) AS n")
	oweTicks(t, db)
	assert.Equal(t, "now", fireSchedules(t, db), "a full pass asks for another at once")

	sessions := make([]*pgtest.Session, 4)
	for i := range sessions {
		sessions[i] = db.Connect(t, pgtest.Relay)
	}
	var passes []<-chan error
	for _, session := range sessions {
		passes = append(passes, session.Go("SELECT pgrelay._relay_fire_schedules('single')"))
	}
	for _, pass := range passes {
		assert.NoError(t, <-pass)
	}
	db.Exec(t, fireAll)
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Equal(t, "620 620", pgtest.Value[string](t, db, "SELECT count(*) || ' ' || count(DISTINCT payload) FROM pgrelay.queue"))
}

func TestScheduleDoesNotWaitForTableLocks(t *testing.T) {
	db := scheduled(t)
	other := db.Connect(t, pgtest.Relay)
	oweTicks(t, db)
	for _, table := range []string{"schedules", "schedule_progress", "queue"} {
		db.Exec(t, "BEGIN; LOCK pgrelay."+table)
		assert.Equal(t, "soon", fireSchedules(t, other), table)
		db.Exec(t, "COMMIT")
	}
	assert.Equal(t, "tick", fireSchedules(t, other))
	assert.Len(t, queuedPayloads(t, db), 1)
}

func TestScheduleReplaceAndRemove(t *testing.T) {
	db := scheduled(t)
	oweTicks(t, db)
	db.Exec(t, "SELECT pgrelay.schedule(' JOB ', '"+pgtest.FarCron+"', 'work', 'new payload')")
	fireSchedules(t, db)
	assert.Equal(t, []string{"new payload"}, queuedPayloads(t, db), "the same timing keeps a due tick")

	assert.Equal(t, "true", pgtest.Value[string](t, db, "SELECT (pgrelay.schedule('job', '1 second', 'work') < clock_timestamp() + interval '2 seconds')::text"))
	db.Exec(t, "SELECT pg_sleep_until(next_run_at) FROM pgrelay.list_schedules()")
	fireSchedules(t, db)
	assert.Equal(t, []string{"new payload", ""}, queuedPayloads(t, db), "new timing voids the old progress")
	assert.Equal(t, "1", pgtest.Value[string](t, db, "SELECT count(*)::text FROM pgrelay.schedule_progress"))

	assert.Equal(t, "true", pgtest.Value[string](t, db, "SELECT pgrelay.unschedule('Job')::text"))
	assert.Equal(t, "false", pgtest.Value[string](t, db, "SELECT pgrelay.unschedule('job')::text"))
	assert.Equal(t, "none", fireSchedules(t, db))
}

func TestScheduleSkipsTicksWithoutAChannel(t *testing.T) {
	db := scheduled(t)
	for _, change := range []string{"disable", "unregister"} {
		db.Exec(t, "SELECT pgrelay."+change+"('work')")
		oweTicks(t, db)
		assert.Equal(t, "tick", fireSchedules(t, db))
		assert.Contains(t, pgtest.Value[string](t, db, "SELECT last_error FROM pgrelay.list_schedules()"), "tick skipped")
	}
	assert.Empty(t, queuedPayloads(t, db))
}

func TestScheduleThatFailsSpoilsNoOther(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, `SELECT pgrelay.schedule('a lost zone', '`+pgtest.FarCron+`', 'work'), pgrelay.schedule('a refused row', '`+pgtest.FarCron+`', 'work', 'bad');
		UPDATE pgrelay.schedules SET timezone = 'Gone/Away' WHERE name = 'a lost zone';
		ALTER TABLE pgrelay.queue ADD CHECK (payload <> 'bad')`)
	oweTicks(t, db)
	assert.Equal(t, "soon", fireSchedules(t, db), "failed ticks stay owed")
	assert.Equal(t, []string{"tick"}, queuedPayloads(t, db))
	assert.Equal(t, []string{"22023", "23514", ""},
		pgtest.Column[string](t, db, `SELECT coalesce(substring(last_error FROM 'SQLSTATE (\w+)'), '') FROM pgrelay.list_schedules()`))
}

func TestScheduleCollapsesTicksOfAPause(t *testing.T) {
	db := scheduled(t)
	db.Exec(t, "SELECT pgrelay.stop()")
	for range 3 {
		oweTicks(t, db)
		assert.Equal(t, "soon", fireSchedules(t, db))
	}
	db.Exec(t, "SELECT pgrelay.start()")
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Len(t, queuedPayloads(t, db), 1)
}

func TestScheduleFollowsTheCoordinator(t *testing.T) {
	db := scheduled(t)
	// Node 2's row stands for one that replication brought here.
	db.Exec(t, "INSERT INTO pgrelay.schedule_progress SELECT revision, 2, first_run_at FROM pgrelay.schedules")
	oweTicks(t, db)
	db.Exec(t, "SELECT pgrelay._relay_fire_schedules('leader')")
	assert.Empty(t, queuedPayloads(t, db), "only the coordinator fires")

	db.Exec(t, "UPDATE pgrelay.schedule_progress SET next_run_at = (SELECT pgrelay.next_runs('"+pgtest.FarCron+"', p_count => 1))")
	assert.Equal(t, "tick", fireSchedules(t, db))
	assert.Empty(t, queuedPayloads(t, db), "another node's progress counts")

	oweTicks(t, db)
	const theirs = "SELECT xmin::text FROM pgrelay.schedule_progress WHERE node_id = 2"
	before := pgtest.Value[string](t, db, theirs)
	fireSchedules(t, db)
	assert.Len(t, queuedPayloads(t, db), 1)
	assert.Equal(t, before, pgtest.Value[string](t, db, theirs), "a node writes only its own row")
}

func TestScheduleRefusesBadInput(t *testing.T) {
	db := scheduled(t)
	refusesWith(t, db, "22023", "empty", "SELECT pgrelay.schedule(' ', '@daily', 'work')")
	refusesWith(t, db, "54000", "limit is 200", "SELECT pgrelay.schedule(repeat('x', 201), '@daily', 'work')")
	refusesWith(t, db, "22023", "valid hour", "SELECT pgrelay.schedule('job', '0 25 * * *', 'work')")
	refusesWith(t, db, "22023", "unknown time zone", "SELECT pgrelay.schedule('job', '@daily', 'work', p_timezone => 'Berlin')")
	refusesWith(t, db, "42704", "not registered", "SELECT pgrelay.schedule('job', '@daily', 'wrok')")
	refusesWith(t, db, "54000", "64 MiB", "SELECT pgrelay.schedule('job', '@daily', 'work', repeat('x', 64 * 1024 * 1024 + 1))")
	assert.Equal(t, pgtest.FarCron, pgtest.Value[string](t, db, "SELECT cron FROM pgrelay.list_schedules()"))
}
