package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func TestNotifyWritesTheEvent(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('Pinned', 'SELECT 1', p_node_restricted := true)`)
	r.notify(`'c'`)
	r.notify(`'c', NULL, NULL`)
	r.notify(`'PINNED', 'p', '2100-01-01', '2100-01-02', p_key := 'k'`)
	r.want(`SELECT channel, quote_nullable(payload), run_at <= now(), expire_at::date, retry_count, parent_id, owner_node, run_in_node, dispatched_at, event_key
		FROM pgrelay.queue ORDER BY id`, "c|''|t||0||0|||", "c|NULL|t||0||0|||", "Pinned|'p'|f|2100-01-02|0||0|0||k")
}

func TestNotifyFollowsItsTransactionAtEveryLevel(t *testing.T) {
	r := newRig(t)
	for _, level := range []string{"READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		kept, undone := r.begin(), r.begin()
		for _, s := range []*pgtest.Session{kept, undone} {
			s.Exec(t, "SET TRANSACTION ISOLATION LEVEL "+level)
			s.Exec(t, `SELECT pgrelay.notify('c', $1) FROM pgrelay.notify_many('c', '{many}')`, level)
		}
		r.candidates()
		kept.Exec(t, "COMMIT")
		undone.Exec(t, "ROLLBACK")
		r.drain()
		r.want(`WITH gone AS (DELETE FROM effects RETURNING payload) SELECT * FROM gone ORDER BY 1`, level, "many")
	}
}

func TestSerializableProducersDoNotConflict(t *testing.T) {
	r := newRig(t)
	producers := []*pgtest.Session{r.begin(), r.begin(), r.begin()}
	for _, s := range producers {
		s.Exec(t, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT pgrelay.notify('c', 'x', p_deduplicate := true)`)
	}
	for _, s := range producers {
		s.Exec(t, `SELECT pgrelay.notify('c', 'x', p_deduplicate := true); COMMIT`)
	}
	r.want(`SELECT count(*) FROM pgrelay.queue`, "6")
}

func TestNotifyInAPreparedTransaction(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.StartServer(t, pgtest.Settings{"max_prepared_transactions": "2"}).NewDB(t, pgtest.Plain))
	// A sleeping Processor would draw a NOTIFY, which cannot be prepared.
	assert.Equal(t, "awake", pgtest.Value[string](t, r.worker, `SELECT rest FROM pgrelay._relay_state(true, false, false)`))
	twin := r.notify(`'c', 'twin'`)
	r.begin().Exec(t, `SELECT pgrelay.notify('c', 'twin', p_deduplicate := true), pgrelay.notify('c', 'one');
		SELECT pgrelay.notify_many('c', '{many}'); PREPARE TRANSACTION 'p'`)
	r.process(twin, "skipped")
	r.notify(`'c', 'later'`)
	r.drain()
	r.do(`COMMIT PREPARED 'p'`)
	r.drain()
	r.ran("later", "twin", "one", "many")
}

func TestNotifyMany(t *testing.T) {
	r := newRig(t)
	ids := pgtest.Column[int64](t, r, `SELECT pgrelay.notify_many(' C', ARRAY['b', NULL, 'a', 'b'])`)
	require.Len(t, ids, 4)
	r.candidates(ids...)
	r.drain()
	r.ran("b", "", "a", "b")
	r.want(`SELECT pgrelay.notify_many('c', '{}') UNION ALL SELECT pgrelay.notify_many('c', NULL)`)
	r.do(`SELECT pgrelay.notify_many('c', '{x}', '2100-01-01', '2100-01-02')`)
	r.want(`SELECT run_at::date, expire_at::date FROM pgrelay.waiting()`, "2100-01-01|2100-01-02")
	r.candidates()
}

func TestNotifyRefusals(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('off', 'SELECT 1', p_active := false)`)
	r.refuses("42704", "NULL", `pgrelay.notify(NULL)`)
	r.refuses("42704", `"nope"`, `pgrelay.notify_many('nope', '{}')`)
	r.refuses("55000", "disabled", `pgrelay.notify('OFF')`)
	r.refuses("55000", "disabled", `pgrelay.notify_many('off', '{a}')`)
	const tooLarge = `repeat(repeat('x', 8192), 8192) || 'x'`
	r.refuses("54000", "payload has 67108865 bytes; the limit is 64 MiB", `pgrelay.notify('c', `+tooLarge+`)`)
	r.refuses("54000", "key has", `pgrelay.notify('c', p_key := `+tooLarge+`)`)
	r.refuses("54000", "64 MiB", `pgrelay.notify_many('c', ARRAY['a', `+tooLarge+`])`)
	r.want(`SELECT count(*) FROM pgrelay.queue`, "0")
}

func TestMegabytePayloadDeduplicatesAndOrders(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', p_concurrency_mode := 'channel_payload')`,
		`CREATE TABLE big AS SELECT string_agg(md5(i::text), '') AS payload FROM generate_series(1, 32768) i`)
	first := r.notify(`'c', (TABLE big)`)
	assert.Equal(t, first, r.notify(`'c', (TABLE big), p_deduplicate := true`))
	r.process(r.notify(`'c', (TABLE big)`), "skipped")
	other := r.notify(`'c', (TABLE big) || 'x', p_deduplicate := true`)
	r.candidates(first, other)
	r.drain()
	r.want(`SELECT length(e.payload), e.payload = big.payload FROM effects e, big ORDER BY n`, "1048576|t", "1048577|f", "1048576|t")
}

func TestCallersNamesShadowNothing(t *testing.T) {
	r := newRig(t, `CREATE SCHEMA mine; GRANT USAGE ON SCHEMA mine TO PUBLIC;
		CREATE FUNCTION mine.lower(text) RETURNS text LANGUAGE sql AS 'SELECT ''shadow''';
		CREATE FUNCTION mine.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT timestamptz ''1999-01-01''';
		CREATE FUNCTION mine.current_setting(text) RETURNS text LANGUAGE sql AS 'SELECT ''shadow''';
		SELECT pgrelay.update('c', max_retries := 1)`)
	const shadows = `CREATE TEMP TABLE queue (); CREATE TEMP TABLE log (); CREATE TEMP TABLE actions (); CREATE TEMP TABLE pg_locks ();
		CREATE TEMP TABLE text (); CREATE TEMP TABLE timestamptz (); CREATE TEMP TABLE processor_control ();
		SET search_path = pg_temp, mine, pg_catalog`
	r.worker.Exec(t, shadows)
	r.do(shadows)
	r.do(`SELECT pgrelay.register('D', 'SELECT 1'), pgrelay.configure('d', p_retry_on := '{08}'), pgrelay.set_option('a', 'b')`)
	id := r.notifyIn(r.worker, `'C', 'a', p_deduplicate := true`)
	r.want(`SELECT payload FROM pgrelay.waiting('C')`, "a")
	r.process(id, "ok")
	r.process(r.notify(`'c', 'raise 40001'`), "retry_scheduled")
	r.ran("a")
	r.want(`SELECT status, actioned_at > '2020-01-01' FROM pgrelay.history('C')`, "retry_scheduled|t", "ok|t")
	r.want(`SELECT processed FROM pgrelay.queue_stats(60)`, "1")
}
