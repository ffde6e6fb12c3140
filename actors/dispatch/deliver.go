package dispatch

import (
	"context"
	"slices"

	"pg_relay/messages"
	"pg_relay/pg"
)

// Handler carries out the events of one action type outside the database. It must be safe for concurrent use.
type Handler interface {
	// Deliver returns one verdict per event. The events are of one channel and may be delivered
	// concurrently: an ordered channel's come one at a time. An error leaves them all pending, so it is
	// only for a lost connection or an ended ctx.
	//
	// channel.Timeout, if set, bounds each delivery; one that exceeds it has failed for good.
	Deliver(ctx context.Context, held *pg.Held, channel pg.Channel, events []pg.Event) ([]pg.Verdict, error)
}

func deliver(ctx context.Context, conn *pg.Conn, claim pg.Claim, handler Handler) (messages.Report, error) {
	held, events, unclaimed, err := conn.Hold(ctx, claim)
	if pg.IsLost(err) {
		return messages.Report{}, err
	} else if err != nil {
		return afterFailedCall(ctx, conn, claim, err, false)
	}
	var verdicts []pg.Verdict
	if len(events) > 0 {
		if verdicts, err = handler.Deliver(ctx, held, claim.Channel, events); err != nil {
			return messages.Report{}, held.Abandon(ctx, err)
		}
	}

	var report messages.Report
	if ctx.Err() != nil {
		// What went out is recorded, so that it is not sent again. The rest was cut off, and stays pending.
		for i := range verdicts {
			if verdicts[i].Status != pg.OK {
				verdicts[i].Status = pg.Withheld
			}
		}
	} else if slices.ContainsFunc(verdicts, isWithheld) {
		report.Hold = troubleHold
	}
	settled, err := held.Settle(context.WithoutCancel(ctx), events, verdicts)
	if pg.IsLost(err) {
		return report, err
	} else if err != nil {
		return afterFailedCall(ctx, conn, claim, err, len(events) > 0 && !slices.ContainsFunc(verdicts, isWithheld))
	}
	report.Results = slices.Concat(unclaimed, settled)
	return report, nil
}

func isWithheld(v pg.Verdict) bool { return v.Status == pg.Withheld }
