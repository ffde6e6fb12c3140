package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestProbeReportsWorkAndPause(t *testing.T) {
	r := newRig(t)
	const probe = `SELECT has_work, pgrelay.queue_has_work(), paused FROM pgrelay.queue_probe()`
	id := r.notify(`'c', '', now() + '1 day'`)
	r.want(probe, "f|f|f")
	r.hasten(id)
	for _, c := range []struct{ call, paused string }{
		{"stop()", "t"}, {"start()", "f"}, {"pause_for(3600)", "t"}, {"pause_to('2001-01-01')", "f"}, {"pause_to('infinity')", "t"}, {"pause_for(0)", "f"},
	} {
		r.do("SELECT pgrelay." + c.call)
		r.want(probe, "t|t|"+c.paused)
	}
	r.process(id, "ok")
	r.want(probe, "f|f|f")
	r.refuses("22023", "0 to", `pgrelay.pause_for(-1)`)
	r.refuses("22004", "NULL", `pgrelay.pause_to(NULL)`)
	r.refuses("22023", "single, multi-node, leader", `pgrelay.queue_probe('solo')`)
}

func TestPendingIDsGoByRunOrderThenTime(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register_action_type('last'), pgrelay.register('l', '', p_action_type := 'last'),
		pgrelay.register('r', '', p_action_type := 'pg_relay.reload')`)
	last, now := r.notify(`'l'`), r.notify(`'c'`)
	early, alsoEarly := r.notify(`'c', '', '2001-01-01'`), r.notify(`'c', '', '2001-01-01'`)
	reload := r.notify(`'r'`)
	r.notify(`'c', '', '2100-01-01'`)
	r.candidates(reload, early, alsoEarly, now, last)
	r.want(`SELECT action_type FROM pgrelay.queue_pending_ids(' Single', 2)`, "pg_relay.reload", "sql")
	r.want(`SELECT id FROM pgrelay.queue_pending_ids(p_limit := 0)`)
	r.refuses("22023", "0 to", `pgrelay.queue_pending_ids(p_limit := -1)`)

	assert.Equal(t, []int64{reload, early}, pgtest.Column[int64](t, r.begin(), `SELECT id FROM pgrelay.queue_pending_ids(p_limit := 2)`))
	r.candidates(alsoEarly, now, last)
}
