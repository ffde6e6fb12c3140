package extension_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"pg_relay/pg/pgtest"
)

// An order with a branch, a failure that it can do without, and a handler that awaits the branch before or amid its steps.
const sagaBody = `
	PERFORM pgrelay_flow.spawn('reserve', 'picky', 'reserve');
	BEGIN PERFORM pgrelay_flow.step('coupon', 'picky', 'coupon'); EXCEPTION WHEN SQLSTATE 'RF001' THEN NULL; END;
	v := pgrelay_flow.run('charge', 'SELECT picky(''charge'')');
	PERFORM pgrelay_flow.wait_for('paid'), pgrelay_flow.await('reserve');
	RETURN pgrelay_flow.step('ship', 'picky', 'ship');
EXCEPTION WHEN OTHERS THEN
	IF o = 'true' THEN PERFORM note('apology'); END IF;
	BEGIN PERFORM pgrelay_flow.await('reserve'); EXCEPTION WHEN OTHERS THEN NULL; END;
	PERFORM note('refund'), pgrelay_flow.sleep('grace', '0'), note('release');
	RAISE;`

func TestAnOrderIsShippedOrUndoneHoweverItsNewsIsOrdered(t *testing.T) {
	r := newFlowRig(t, pickyFixtures)
	r.define("w", sagaBody)
	const begun = "SELECT step FROM pgrelay_flow.steps($1) WHERE step IN ('reserve', 'coupon', 'charge', 'ship') AND status <> 'cancelled'"
	endings := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		r.Exec(t, "DELETE FROM effects; DELETE FROM broken; DELETE FROM pgrelay_flow.runs; DELETE FROM pgrelay_flow.signals")
		r.Exec(t, "INSERT INTO broken SELECT unnest($1::text[])",
			rapid.SliceOfN(rapid.SampledFrom([]string{"coupon", "reserve", "charge", "ship"}), 0, 2).Draw(t, "broken"))
		run := pgtest.Value[int64](t, r, "SELECT pgrelay_flow.start('w', to_jsonb($1::boolean), 'k')", rapid.Bool().Draw(t, "apology"))
		moves := rapid.IntRange(0, 16).Draw(t, "moves before the cancel")
		paidAt := rapid.IntRange(0, 8).Draw(t, "moves before the signal")
		for move := range moves {
			if move == paidAt {
				r.Exec(t, "SELECT pgrelay_flow.signal('w', 'k', 'paid')")
			}
			if due := pgtest.Column[int64](t, r.worker, "SELECT id FROM pgrelay.queue_pending_ids()"); len(due) > 0 {
				r.worker.Exec(t, "SELECT pgrelay.process_one($1)", due[rapid.IntRange(0, 2).Draw(t, "event")%len(due)])
			}
		}
		before := pgtest.Column[string](t, r, begun, run)
		r.Exec(t, "SELECT pgrelay_flow.cancel($1)", run)
		r.drain()

		require.Subset(t, before, pgtest.Column[string](t, r, begun, run), "no step begins after a cancel")
		effects := pgtest.Column[string](t, r, "SELECT payload FROM effects ORDER BY n")
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(effects))), len(effects), "no step takes effect twice")
		status := pgtest.Value[string](t, r, "SELECT status FROM pgrelay_flow.status($1)", run)
		endings[status] = true
		require.Contains(t, []string{"ok", "error", "cancelled"}, status)
		require.Equal(t, status == "ok", slices.Contains(effects, "ship"), effects)
		if status == "ok" {
			require.NotContains(t, effects, "refund")
		} else if len(effects) > 0 {
			require.Equal(t, []string{"refund", "release"}, effects[max(0, len(effects)-2):], effects)
		}
		if status == "error" {
			require.Equal(t, "55000", r.Fails(t, "SELECT pgrelay_flow.retry($1)", run).Code)
		}
	})
	require.Len(t, endings, 3)
}
