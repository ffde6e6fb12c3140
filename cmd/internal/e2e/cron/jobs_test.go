package cron

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

// pauseAll keeps a tick of the wall clock from running a job as well. runNow still works.
const pauseAll = "SELECT pgrelay.pause_schedule(name) FROM pgrelay.list_schedules()"

// runNow runs a job, and returns its status and detail.
func runNow(t *testing.T, owner *pgtest.Session, name string) string {
	t.Helper()
	id := pgtest.Value[int64](t, owner, "SELECT pgrelay.run_schedule($1)", name)
	owner.Await(t, "SELECT finished_at IS NOT NULL FROM pgrelay.outcome($1)", id)
	return owner.Lines(t, "SELECT status, detail FROM pgrelay.schedule_runs($1) WHERE event_id = $2", name, id)[0]
}

// startWithOwnPassword starts a Processor whose password file has only its own role, and returns that file.
func startWithOwnPassword(t *testing.T, db *pgtest.DB) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "pgpass")
	require.NoError(t, os.WriteFile(file, []byte("*:*:*:"+pgtest.Relay+":"+db.Server.Password+"\n"), 0o600))
	e2e.StartWith(t, append(db.Env(pgtest.Relay), "PGPASSFILE="+file))
	return file
}

func TestPlainJobsTakeOneLineEach(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	owner := db.Connect(t, pgtest.Owner)
	owner.Exec(t, e2e.Recipe(t, "schedules.md", "Jobs")[0])
	owner.Exec(t, pauseAll)
	owner.Exec(t, "INSERT INTO visits VALUES (now()), (now() - interval '1 year'), (now() - interval '2 years')")
	startWithOwnPassword(t, db)

	require.Equal(t, "ok|2 rows", runNow(t, owner, "purge"))
	require.Regexp(t, `^ok\|\D*$`, runNow(t, owner, "count_visits"))
	require.Equal(t, []string{"1"}, owner.Lines(t, "SELECT total FROM visit_count"))
}

func TestScriptJobsTakeOneLineEachAndAPassword(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	owner := db.Connect(t, pgtest.Owner)
	owner.Exec(t, `CREATE TABLE steps (n integer PRIMARY KEY);
		CREATE PROCEDURE step() LANGUAGE plpgsql AS 'BEGIN INSERT INTO steps VALUES (1); COMMIT; INSERT INTO steps VALUES (2); END';
		SELECT pgrelay.cron('vacuum', '`+pgtest.FarCron+`', 'VACUUM ANALYZE steps');
		SELECT pgrelay.cron('reindex', '`+pgtest.FarCron+`', 'REINDEX TABLE CONCURRENTLY steps');
		SELECT pgrelay.cron('call', '`+pgtest.FarCron+`', 'CALL step()')`)
	owner.Exec(t, pauseAll)
	file := startWithOwnPassword(t, db)

	refusal := runNow(t, owner, "vacuum")
	require.Regexp(t, `^error\|`, refusal)
	require.Contains(t, refusal, ":"+db.Name+":"+pgtest.Owner+":")

	require.NoError(t, os.WriteFile(file, []byte("*:*:*:*:"+db.Server.Password+"\n"), 0o600))
	for _, name := range []string{"vacuum", "reindex", "call"} {
		require.Equal(t, "ok|"+strings.ToUpper(name), runNow(t, owner, name))
	}
	require.Equal(t, []string{"1", "2"}, owner.Lines(t, "SELECT n FROM steps ORDER BY n"))
}

func TestOperatingAJob(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	owner := db.Connect(t, pgtest.Owner)
	owner.Exec(t, `CREATE TABLE work (n integer CHECK (n < 3)); INSERT INTO work VALUES (0), (0);
		SELECT pgrelay.cron('slow', '1 second', 'SELECT pg_sleep(3); UPDATE work SET n = n + 1')`)
	e2e.Start(t, db)

	owner.Await(t, `SELECT count(*) FILTER (WHERE status = 'ok') >= 1 AND count(*) FILTER (WHERE status = 'running' AND started_at <= clock_timestamp()) = 1
		AND count(*) FILTER (WHERE status = 'skipped') >= 1 FROM pgrelay.schedule_runs('slow')`)
	owner.Exec(t, "SELECT pgrelay.pause_schedule('slow')")
	e2e.AwaitDrained(t, db)
	require.Empty(t, db.Lines(t, "SELECT b.id FROM pgrelay.queue b JOIN pgrelay.log a ON a.queue_id < b.id AND a.actioned_at > b.queued_at"),
		"no event was queued before the last had ended")
	require.Equal(t, []string{"t|t|2 rows"}, owner.Lines(t, `SELECT started_at >= tick_at, elapsed_ms >= 3000, detail
		FROM pgrelay.schedule_runs('slow') WHERE status = 'ok' ORDER BY tick_at LIMIT 1`))

	const ticks = "SELECT count(*) FROM pgrelay.schedule_runs()"
	before := owner.Lines(t, ticks)
	e2e.AwaitPulses(t, db, 2)
	require.Equal(t, before, owner.Lines(t, ticks), "a paused schedule has no ticks")

	status := func() string {
		p := e2e.Launch(t, db.Env(pgtest.Owner), "status", "--json")
		p.Wait()
		return p.Stdout.String()
	}
	owner.Exec(t, "SELECT pgrelay.cron('slow', '1 second', 'UPDATE work SET n = 3')")
	require.Regexp(t, `^error\|.*work_n_check`, runNow(t, owner, "slow"))
	require.Regexp(t, `"schedule_failing"[^}]*'slow'[^}]*work_n_check`, status())

	owner.Exec(t, "SELECT pgrelay.cron('slow', '1 second', 'DELETE FROM work'), pgrelay.resume_schedule('slow')")
	owner.Await(t, "SELECT EXISTS (SELECT FROM pgrelay.schedule_runs('slow') WHERE detail = '0 rows')")
	require.NotContains(t, status(), "schedule_failing")
}

func TestRestartFiresOnceForEachStartOfTheServer(t *testing.T) {
	t.Parallel()
	db := pgtest.StartServer(t, nil).NewDB(t, pgtest.Plain)
	db.Psql(t, pgtest.Owner, "SELECT pgrelay.cron('warm', '@restart', 'SELECT 1')")
	e2e.Start(t, db)
	e2e.Start(t, db)
	for starts := range 3 {
		if starts > 0 {
			db.Server.Restart(t, pgtest.Fast)
		}
		db.Await(t, "SELECT count(*) >= $1 FROM pgrelay.log", starts)
		e2e.AwaitPulses(t, db, 1)
		require.Equal(t, starts, pgtest.Value[int](t, db, "SELECT count(*) FROM pgrelay.schedule_runs('warm')"))
	}
}
