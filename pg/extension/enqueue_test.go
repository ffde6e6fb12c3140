package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

// enqueue calls pgrelay.enqueue() with the arguments, which are SQL.
func (r *rig) enqueue(arguments string) int64 {
	r.t.Helper()
	return r.enqueueIn(r.Session, arguments)
}

func (r *rig) enqueueIn(s *pgtest.Session, arguments string) int64 {
	r.t.Helper()
	return pgtest.Value[int64](r.t, s, "SELECT pgrelay.enqueue("+arguments+")")
}

func TestEnqueueWithoutOptionsIsNotify(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', p_node_restricted => true)`)
	r.notify(`'c', 'x', '2100-01-01', '2100-01-02', p_key => 'k'`)
	r.enqueue(`' C', 'x', 'k', '2100-01-01', '2100-01-02'`)
	r.want(`SELECT count(*), count(DISTINCT to_jsonb(q) - '{id,first_id,queued_at}'::text[]) FROM pgrelay.queue q`, "2|1")
	r.want(`TABLE pgrelay.envelopes`)
	r.process(r.enqueue(`'c', NULL, NULL, NULL`), "ok")
}

func TestEnqueueNamesItsEventToASleepingProcessor(t *testing.T) {
	r := newRig(t)
	r.want("SELECT pgrelay._rest(true, false)", "asleep")
	assert.Contains(t, r.Psql(t, pgtest.Superuser, "LISTEN pg_relay; SELECT pgrelay.enqueue('c', p_idempotency_key => 'k')"),
		pgtest.Value[string](t, r, "SELECT channel_key || ' ' || id FROM pgrelay.queue"))
}

func TestEachWayToQueueAnAppEventWakesItsWorkerOrIsRefused(t *testing.T) {
	r := newLeaseRig(t, "")
	bell := pgtest.Value[string](t, r, "SELECT 'pg_relay_' || locks[1] FROM pgrelay._worker_rest('{jobs}', true, NULL)")
	calls := []string{"notify('jobs')", "notify('jobs', 'twin', p_deduplicate => true)", "enqueue('jobs')", "notify_many('jobs', '{a}')"}
	for _, call := range calls {
		assert.Contains(t, r.Psql(t, pgtest.Superuser, "LISTEN "+bell+"; SELECT pgrelay."+call), bell, call)
	}
	r.do("SELECT pgrelay.disable('jobs')")
	for _, call := range calls {
		r.refuses("55000", "disabled", "pgrelay."+call)
	}
}

func TestEnqueueRefusesBadOptions(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('off', 'SELECT 1', p_active => false)`)
	for _, c := range []struct{ code, cause, arguments string }{
		{"42704", "not registered", `'missing'`},
		{"42704", "NULL", `NULL, p_idempotency_key => 'i'`},
		{"55000", "disabled", `'off', p_idempotency_key => 'i'`},
		{"54000", "64 MiB", `'c', repeat('x', 67108865)`},
		{"42704", `"missing" is not registered`, `'c', p_reply_to => 'missing', p_idempotency_key => 'i'`},
		{"22023", "is empty", `'c', p_idempotency_key => ''`},
		{"22023", "is empty", `'c', p_idempotency_key => E' \r\n'`},
		{"54000", "8193 bytes", `'c', p_meta => to_jsonb(repeat('x', 8191))`},
		{"54000", "8193 bytes", `'c', '', 'k', p_debounce => '1 s', p_meta => to_jsonb(repeat('x', 8191))`},
		{"22023", "needs p_key", `'c', p_debounce => '1 s'`},
		{"22023", "needs p_debounce", `'c', '', 'k', p_max_wait => '1 s'`},
		{"22023", "p_debounce is -", `'c', '', 'k', p_debounce => '-1 s'`},
		{"22023", "p_max_wait is 2 years", `'c', '', 'k', p_debounce => '1 s', p_max_wait => '2 years'`},
		{"22023", "p_reply_to", `'c', '', 'k', p_debounce => '1 s', p_reply_to => 'c'`},
		{"22023", "p_idempotency_key", `'c', '', 'k', p_debounce => '1 s', p_idempotency_key => 'i'`},
	} {
		r.refuses(c.code, c.cause, "pgrelay.enqueue("+c.arguments+")")
	}
	r.want(`SELECT id FROM pgrelay.queue`)
	assert.Positive(t, r.enqueue(`'c', p_meta => to_jsonb(repeat('x', 8190)), p_reply_to => 'off'`))
}

func TestOptionsThatAnOlderNodeWouldMishandleWaitForIt(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.set_node(1)`, `SELECT pgrelay._note_heartbeat((1, 2, 1, now(), 'multi-node', '{}'))`)
	for _, option := range []string{`p_reply_to => 'c'`, `p_meta => '1'`, `p_idempotency_key => 'i'`, `p_debounce => '1 s', p_meta => '1'`} {
		r.refuses("55000", "every node", `pgrelay.enqueue('c', '', 'k', `+option+`)`)
	}
	r.enqueue(`'c'`)
	r.enqueue(debouncedK)
}
