package dispatch

import (
	"context"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

func runBatch(ctx context.Context, conn *pg.Conn, claim pg.Claim) (messages.Report, error) {
	results, err := conn.RunBatch(ctx, claim)
	if err != nil && !pg.IsLost(err) {
		return messages.Report{Split: true}, nil
	}
	return messages.Report{Results: results}, err
}

func runInTurn(ctx context.Context, conn *pg.Conn, claim pg.Claim, budget time.Duration) (messages.Report, error) {
	results, interruption, err := conn.Run(ctx, claim, budget)
	switch {
	case pg.IsLost(err):
		return messages.Report{}, err
	case ctx.Err() != nil:
		return messages.Report{Results: results}, nil //nolint:nilerr // the cancel was ours, so no event is to blame
	case err != nil:
		return afterFailedCall(ctx, conn, claim, err, pg.FailedAfterAction(err))
	case interruption != "":
		// A timeout or an administrator.
		last := len(results) - 1
		failure := results[last]
		failure.Status = pg.Raised
		recorded, err := conn.Fail(ctx, failure, interruption)
		if err == nil {
			results[last] = recorded
		}
		return messages.Report{Results: results}, err
	}
	return messages.Report{Results: results}, nil
}

// afterFailedCall deals with a call that failed outside any action. Only an event that was alone in it,
// and had run, can be at fault.
func afterFailedCall(ctx context.Context, conn *pg.Conn, claim pg.Claim, cause error, ran bool) (messages.Report, error) {
	switch {
	case pg.IsConflict(cause):
		return messages.Report{}, nil
	case len(claim.IDs) > 1:
		return messages.Report{Split: true}, nil
	case !ran:
		// Reported as skipped, so that it goes to the back of the line.
		return messages.Report{Results: []pg.Result{{ID: claim.IDs[0], Status: pg.Skipped}}}, cause
	}
	failure := pg.Result{ID: claim.IDs[0], Status: pg.PostProcessError, SQLState: pg.SQLState(cause), Diagnostics: pg.DiagnosticsOf(cause)}
	recorded, err := conn.Fail(ctx, failure, pg.ServerMessage(cause))
	if err != nil {
		recorded = pg.Result{ID: failure.ID, Status: pg.Skipped}
	}
	return messages.Report{Results: []pg.Result{recorded}}, err
}
