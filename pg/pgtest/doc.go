// Package pgtest runs throwaway PostgreSQL servers for tests, the demo and benchmarks.
//
// Most tests want a database of their own on the package's shared server:
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	db := pgtest.New(t)                    // db itself is a superuser session
//	db.Exec(t, "SELECT pgrelay.register('c', 'SELECT 1')")
//	relay := db.Connect(t, pgtest.Relay)   // another session; BEGIN and COMMIT are plain Exec calls
//	n := pgtest.Value[int](t, db, "SELECT count(*) FROM pgrelay.queue")
//	db.Await(t, "SELECT count(*) = $1 FROM pgrelay.log", n)
//
// [StartServer] gives a private server to stop, restart or replicate, and [NewProxy] a link to
// break. Programs that are not tests get their [T] from [Run].
//
// The server's programs come from the folder in PG_BIN, else from pg_config or the usual places.
// Servers listen on loopback only, and go away with their files when this process ends, however it ends.
package pgtest
