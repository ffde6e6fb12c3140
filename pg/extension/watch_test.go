package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func watched(t *testing.T) *pgtest.DB {
	t.Helper()
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('Changes', 'SELECT 1');
		CREATE TABLE orders (id int PRIMARY KEY, state text, note text)`)
	return db
}

// watchEvents runs sql and returns its events as "op table key old new", leaving out what is null.
func watchEvents(t *testing.T, db *pgtest.DB, sql string) []string {
	t.Helper()
	db.Exec(t, "DELETE FROM pgrelay.queue")
	db.Exec(t, sql)
	return pgtest.Column[string](t, db, `SELECT concat_ws(' ', p ->> 'op', p ->> 'table', q.event_key, p ->> 'old', p ->> 'new')
		FROM pgrelay.queue q, CAST(payload AS jsonb) AS p ORDER BY id`)
}

func TestWatchQueuesEachChange(t *testing.T) {
	db := watched(t)
	db.Exec(t, "SELECT pgrelay.watch('orders', 'changes')")
	assert.Equal(t, []string{
		`insert public.orders 1 {"id": 1, "note": null, "state": "new"}`,
		`update public.orders 2 {"id": 1, "note": null, "state": "new"} {"id": 2, "note": null, "state": "new"}`,
		`delete public.orders 2 {"id": 2, "note": null, "state": "new"}`,
	}, watchEvents(t, db, "INSERT INTO orders VALUES (1, 'new'); UPDATE orders SET id = 2; DELETE FROM orders"))
	assert.JSONEq(t, `{"op": "insert", "table": "public.orders", "old": null, "new": {"id": 1, "state": "new", "note": null}}`, queuedPayloads(t, db)[0])
	assert.Empty(t, watchEvents(t, db, "BEGIN; INSERT INTO orders VALUES (3); ROLLBACK"))

	db.Exec(t, "SELECT pgrelay.watch('orders', ' CHANGES', '{\" Delete\",delete}')")
	assert.Len(t, watchEvents(t, db, "INSERT INTO orders VALUES (4); DELETE FROM orders"), 1, "watching again replaces")

	assert.Equal(t, "true", pgtest.Value[string](t, db, "SELECT pgrelay.unwatch('orders', 'changes')::text"))
	assert.Equal(t, "false", pgtest.Value[string](t, db, "SELECT pgrelay.unwatch('orders', 'changes')::text"))
	assert.Empty(t, watchEvents(t, db, "INSERT INTO orders VALUES (5); DELETE FROM orders"))
}

func TestWatchTablesOfEveryShape(t *testing.T) {
	db := watched(t)
	db.Exec(t, `CREATE SCHEMA "O'dd %s";
		CREATE TABLE "O'dd %s"."a ""b""; --" (old int, "N\e'w" text, at timestamptz, c int, PRIMARY KEY (at, old) INCLUDE (c));
		CREATE TABLE keyless (n int);
		SELECT pgrelay.register('it''s 100%', 'SELECT 1');
		SELECT pgrelay.watch('"O''dd %s"."a ""b""; --"', 'it''s 100%', p_columns => ARRAY['N\e''w']);
		SELECT pgrelay.watch('keyless', 'changes'), pgrelay.watch('keyless', 'it''s 100%');
		SET timezone = 'Asia/Tokyo'`)
	assert.Equal(t, []string{`insert "O'dd %s"."a ""b""; --" ["2025-01-01T00:00:00+00:00", 1] {"at": "2025-01-01T00:00:00+00:00", "old": 1, "N\\e'w": "x"}`},
		watchEvents(t, db, `INSERT INTO "O'dd %s"."a ""b""; --" VALUES (1, 'x', '2025-01-01 09:00', 7)`))
	assert.Equal(t, []string{`insert public.keyless {"n": 1}`, `insert public.keyless {"n": 1}`}, watchEvents(t, db, "INSERT INTO keyless VALUES (1)"))
}

func TestWatchPartitionedTable(t *testing.T) {
	db := watched(t)
	db.Exec(t, `CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
		CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
		SELECT pgrelay.watch('part1', 'changes')`)
	assert.Equal(t, []string{`insert public.part1 1 {"v": null, "id": 1}`}, watchEvents(t, db, "INSERT INTO parts VALUES (1)"))

	db.Exec(t, `SELECT pgrelay.watch('parts', 'changes'); SELECT pgrelay.watch('parts', 'changes', p_columns => '{v}');
		CREATE TABLE part2 (v text, id int NOT NULL);
		ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2)`)
	assert.Equal(t, []string{`delete public.parts 1 {"v": null, "id": 1}`, `insert public.parts 2 {"v": null, "id": 2}`},
		watchEvents(t, db, "UPDATE parts SET id = 2"))
	refusesWith(t, db, "55000", "parent", "SELECT pgrelay.unwatch('part1', 'changes')")
	assert.Empty(t, watchEvents(t, db, "SELECT pgrelay.unwatch('parts', 'changes'); INSERT INTO parts VALUES (1); DELETE FROM parts"))
}

func TestWatchColumns(t *testing.T) {
	db := watched(t)
	db.Exec(t, `INSERT INTO orders VALUES (1, NULL, 'private'); SELECT pgrelay.watch('orders', 'changes', p_columns => '{" State"}')`)
	assert.Empty(t, watchEvents(t, db, "UPDATE orders SET note = 'secret', state = state"))
	assert.Equal(t, []string{`update public.orders 1 {"id": 1, "state": null} {"id": 1, "state": "paid"}`},
		watchEvents(t, db, "UPDATE orders SET state = 'paid'"))

	db.Exec(t, "ALTER TABLE orders RENAME state TO status; ALTER TABLE orders RENAME id TO no; ALTER TABLE orders RENAME TO sales")
	assert.Equal(t, []string{`update public.sales 1 {"no": 1} {"no": 1}`}, watchEvents(t, db, "UPDATE sales SET status = 'sent'"), "a rename loses no event")
	db.Exec(t, "ALTER TABLE sales DROP status, DROP no")
	assert.Equal(t, []string{`insert public.sales {}`}, watchEvents(t, db, "INSERT INTO sales VALUES ('secret')"))
}

func TestWatchBlocksNoWriteWithoutAChannel(t *testing.T) {
	db := watched(t)
	db.Exec(t, "SELECT pgrelay.watch('orders', 'changes')")
	assert.Empty(t, watchEvents(t, db, "SELECT pgrelay.disable('changes'); INSERT INTO orders VALUES (1)"))
	assert.Empty(t, watchEvents(t, db, "SELECT pgrelay.unregister('changes'); INSERT INTO orders VALUES (2)"))
	assert.Len(t, watchEvents(t, db, "SELECT pgrelay.register('changes', 'SELECT 2'); DELETE FROM orders"), 2)
	assert.Equal(t, "1", pgtest.Value[string](t, db, "SELECT count(DISTINCT xmin::text)::text FROM pgrelay.queue"), "no subtransaction per row")

	db.Exec(t, "DROP TABLE orders")
	assert.Equal(t, "0", pgtest.Value[string](t, db, "SELECT count(*)::text FROM pg_trigger WHERE tgname LIKE 'pgrelay\\_watch%'"))
}

func TestWatchIsSilentInTheReplicaRole(t *testing.T) {
	db := watched(t)
	db.Exec(t, "SELECT pgrelay.watch('orders', 'changes'); SET session_replication_role = replica") // As logical replication applies rows.
	assert.Empty(t, watchEvents(t, db, "INSERT INTO orders VALUES (1)"))
}

func TestWatchRunsWithTheCallersRights(t *testing.T) {
	db := watched(t)
	// Roles belong to the whole server, so these never get committed.
	db.Exec(t, `BEGIN; CREATE ROLE watch_owner; CREATE ROLE watch_writer; CREATE ROLE watch_forgotten; CREATE ROLE watch_reader;
		SELECT pgrelay.grant_user('watch_owner'), pgrelay.grant_user('watch_reader'), pgrelay.grant_producer('watch_writer');
		CREATE TYPE mood AS ENUM ('calm');
		CREATE FUNCTION who(mood) RETURNS json LANGUAGE sql AS 'SELECT to_json(current_user)';
		CREATE CAST (mood AS json) WITH FUNCTION who(mood);
		CREATE TABLE moods (m mood);
		ALTER TABLE moods OWNER TO watch_owner;
		GRANT INSERT ON moods TO watch_writer; GRANT UPDATE (m) ON moods TO watch_forgotten; GRANT SELECT, TRIGGER ON moods TO watch_reader;
		SET ROLE watch_reader; SAVEPOINT refused`)
	refusesWith(t, db, "42501", "only the owner", "SELECT pgrelay.watch('moods', 'changes')")

	db.Exec(t, "ROLLBACK TO refused; SET ROLE watch_owner; SELECT pgrelay.watch('moods', 'changes'); RESET ROLE")
	warnings := db.Notices()
	require.Len(t, warnings, 1)
	assert.Regexp(t, "public.moods .*: watch_forgotten$", warnings[0].Message)
	assert.Equal(t, []string{`insert public.moods {"m": "watch_writer"}`, `insert public.moods {"m": "watch_owner"}`},
		watchEvents(t, db, `SET ROLE watch_writer; INSERT INTO moods VALUES ('calm'); SET ROLE watch_owner; INSERT INTO moods VALUES ('calm'); RESET ROLE`))
	db.Exec(t, "ROLLBACK")
}

func TestWatchRefusesBadInput(t *testing.T) {
	db := watched(t)
	db.Exec(t, "CREATE VIEW order_view AS TABLE orders")
	refusesWith(t, db, "22023", "needs a table", "SELECT pgrelay.watch(NULL, 'changes')")
	refusesWith(t, db, "42809", "not a table", "SELECT pgrelay.watch('order_view', 'changes')")
	refusesWith(t, db, "42809", "without end", "SELECT pgrelay.watch('pgrelay.queue', 'changes')")
	refusesWith(t, db, "42704", "not registered", "SELECT pgrelay.watch('orders', 'chagnes')")
	for _, events := range []string{"NULL", "'{}'", "'{truncate}'", "'{insert,NULL}'"} {
		refusesWith(t, db, "22023", "p_events", "SELECT pgrelay.watch('orders', 'changes', "+events+")")
	}
	refusesWith(t, db, "54000", "64 MiB", "SELECT pgrelay.watch('orders', 'changes'); INSERT INTO orders VALUES (1, repeat('x', 64 << 20))")
	refusesWith(t, db, "22023", "empty", "SELECT pgrelay.watch('orders', 'changes', p_columns => '{}')")
	refusesWith(t, db, "42703", "stat", "SELECT pgrelay.watch('orders', 'changes', p_columns => '{stat}')")
}

func TestWatchAndScheduleSurviveDumpAndRestore(t *testing.T) {
	t.Parallel()
	pgtest.BothWays(t, func(t *testing.T, db *pgtest.DB) {
		// The dropped column makes the others change their numbers in the restore.
		db.Exec(t, `CREATE TABLE orders (gone int, id int PRIMARY KEY, state text, note text); ALTER TABLE orders DROP gone;
			SELECT pgrelay.register('changes', 'SELECT 1'); SELECT pgrelay.watch('orders', 'changes', p_columns => '{state}');
			INSERT INTO orders VALUES (1, 'new', 'private'); SELECT pgrelay.schedule('job', '`+pgtest.FarCron+`', 'changes', 'tick')`)
		oweTicks(t, db)
		fireSchedules(t, db)

		restored := pgtest.NewEmpty(t)
		restored.Psql(t, pgtest.Superuser, db.Tool(t, pgtest.Superuser, "pg_dump"))
		assert.Equal(t, "tick", fireSchedules(t, restored))
		assert.Equal(t, queuedPayloads(t, db), queuedPayloads(t, restored), "neither the rows nor the tick fire again")
		assert.Equal(t, []string{`update public.orders 1 {"id": 1, "state": "new"} {"id": 1, "state": "paid"}`},
			watchEvents(t, restored, "UPDATE orders SET note = NULL; UPDATE orders SET state = 'paid'"))
	})
}
