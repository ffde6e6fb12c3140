package pgtest_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func TestMain(m *testing.M) {
	if os.Getenv("HOLD_A_SERVER") != "" {
		fmt.Println(pgtest.Run(func(t pgtest.T) {
			server := pgtest.StartServer(t, nil)
			fmt.Println(server.Addr(), filepath.Dir(server.DataDir))
			_, _ = io.ReadAll(os.Stdin)
		}))
		return
	}
	pgtest.Main(m)
}

func TestDatabasesAreInstalledByAnOrdinaryOwner(t *testing.T) {
	t.Parallel()
	pgtest.BothWays(t, func(t *testing.T, db *pgtest.DB) {
		require.Equal(t, []string{pgtest.Owner + "|f"}, db.Lines(t,
			"SELECT rolname, rolsuper FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner WHERE nspname = 'pgrelay'"))
		db.Connect(t, pgtest.Relay).Exec(t, "SELECT pgrelay._holds_relay()")
		require.Equal(t, "pg_relay\n", db.Psql(t, db.NewRole(t, "anyone"), "SELECT application_name FROM pgrelay.list_applications()"))
	})
}

func TestSessionsRunSideBySide(t *testing.T) {
	t.Parallel()
	db := pgtest.NewEmpty(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY)")
	first, second := db.Connect(t, pgtest.Superuser), db.Connect(t, pgtest.Superuser)
	first.Exec(t, "BEGIN; INSERT INTO t VALUES (1)")
	done := second.Go("INSERT INTO t VALUES ($1)", 1)
	db.AwaitBlocked(t, second)
	require.Empty(t, pgtest.Column[int](t, db, "SELECT id FROM t"))
	first.Exec(t, "COMMIT")
	require.Equal(t, "23505", pgtest.SQLState(<-done))
	require.Equal(t, []struct{ ID, Twice int }{{1, 2}}, pgtest.Rows[struct{ ID, Twice int }](t, db, "SELECT id, id * 2 FROM t"))

	done = second.Go("SELECT pg_sleep(3600)")
	db.Await(t, "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = $1", second.PID())
	second.Close()
	require.Error(t, <-done)
}

func TestCrashAndFailover(t *testing.T) {
	t.Parallel()
	primary := pgtest.StartServer(t, pgtest.Settings{"work_mem": "5MB"})
	db := primary.NewDB(t, pgtest.Extension)
	db.Exec(t, "CREATE TABLE t AS SELECT 1 AS id")
	primary.Restart(t, pgtest.Immediate)
	require.Equal(t, []string{"1|5MB"}, db.Lines(t, "SELECT id, current_setting('work_mem') FROM t"))
	require.Contains(t, primary.Log(), "automatic recovery")

	replica := db.On(t, primary.Standby(t, nil))
	db.Exec(t, "INSERT INTO t VALUES (2)")
	replica.Await(t, "SELECT count(*) = 2 FROM t")
	require.Equal(t, "25006", replica.Fails(t, "INSERT INTO t VALUES (3)").Code)
	primary.Stop(t, pgtest.Fast)
	replica.Server.Promote(t)
	replica.Exec(t, "INSERT INTO t VALUES (3)")
}

func TestServerGoesWithAKilledProcess(t *testing.T) {
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "HOLD_A_SERVER=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var addr, dir string
	_, err = fmt.Fscanln(bufio.NewReader(out), &addr, &dir)
	require.NoError(t, err)
	require.DirExists(t, dir)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, time.Minute, 20*time.Millisecond)
	_, err = new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	require.Error(t, err)
}

func TestRunCleansUpAndReturnsTheFailure(t *testing.T) {
	t.Parallel()
	var order []string
	err := pgtest.Run(func(t pgtest.T) {
		t.Cleanup(func() { order = append(order, "first") })
		t.Cleanup(func() { order = append(order, "second") })
		if order == nil {
			t.Fatalf("broke at step %d", 3)
		}
		order = append(order, "went on")
	})
	require.EqualError(t, err, "broke at step 3")
	require.Equal(t, []string{"second", "first"}, order)
}

func TestProxy(t *testing.T) {
	t.Parallel()
	db := pgtest.NewEmpty(t)
	proxy := pgtest.NewProxy(t, db.Server)
	connect := func(ctx context.Context) (*pgx.Conn, error) { return pgx.Connect(ctx, proxy.DSN(db, pgtest.Owner)) }
	quiet, err := connect(t.Context())
	require.NoError(t, err)
	other, err := connect(t.Context())
	require.NoError(t, err)

	require.True(t, proxy.SilenceOne(pgtest.Value[int](t, db, "SELECT client_port FROM pg_stat_activity WHERE pid = $1", quiet.PgConn().PID())))
	answered := make(chan error, 1)
	go func() { answered <- quiet.Ping(t.Context()) }()
	require.NoError(t, other.Ping(t.Context()))

	proxy.Silence()
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = connect(brief)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Empty(t, answered)
	proxy.Heal()
	require.NoError(t, <-answered)

	proxy.Refuse()
	_, err = connect(t.Context())
	require.Error(t, err)
	require.NoError(t, other.Ping(t.Context()))
	proxy.Drop()
	require.Error(t, other.Ping(t.Context()))
	proxy.Heal()
	_, err = connect(t.Context())
	require.NoError(t, err)
}
