package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

// callsOfBatch runs the channel's waiting events as a batch, and returns the functions that were called.
func (r *rig) callsOfBatch(channel string) []string {
	r.t.Helper()
	// For the database, since a batch resets its session.
	r.do("ALTER DATABASE " + r.Name + " SET track_functions = 'pl'")
	ids := pgtest.Column[int64](r.t, r, "SELECT id FROM pgrelay.queue WHERE channel = $1 AND dispatched_at IS NULL ORDER BY id", channel)
	s := r.begin()
	defer s.Close()
	s.Exec(r.t, "SELECT pgrelay._relay_run_batch(hashtextextended($1, 0), $2, 100, 'single', NULL, 'public')", channel, ids)
	called := pgtest.Column[string](r.t, s, "SELECT funcname::text FROM pg_stat_xact_user_functions")
	s.Exec(r.t, "COMMIT")
	return called
}

func TestABatchOfPlainEventsTakesTheShortCut(t *testing.T) {
	r := newRig(t, "SELECT pgrelay.notify('c', 'a'), pgrelay.notify('c', 'b')")
	assert.NotContains(t, r.callsOfBatch("c"), "_admit")

	r.do("SELECT pgrelay.configure('c', p_max_workers => 1), pgrelay.notify('c', 'c')")
	assert.Contains(t, r.callsOfBatch("c"), "_admit")
	r.ran("a", "b", "c")
}

func TestAPassNeedNotLookUpItsQuickSteps(t *testing.T) {
	r := newFlowRig(t)
	r.define("w", "RETURN pgrelay_flow.run('a', 'SELECT 1');")
	// On a busy machine a pass can be too slow to share, but not twenty in a row.
	const start = "SELECT pgrelay_flow.start('w') FROM generate_series(1, 20)"
	r.do(start)
	require.Contains(t, r.callsOfBatch("flow:w"), "_was_quick", "a new step is looked up")

	r.callsOfBatch("flow:w") // each step's own event shows it to be quick
	r.do(start)
	called := r.callsOfBatch("flow:w")
	require.Contains(t, called, "_take")
	assert.NotContains(t, called, "_was_quick")
}
