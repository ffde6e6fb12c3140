package dispatch

import (
	"context"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

const (
	// Budget is how long a job goes on starting events, unless it is given longer. Short, so that channels take
	// turns and a timeout or a slow event concerns one event only.
	Budget = 40 * time.Millisecond

	throttledHold = 25 * time.Millisecond
	troubleHold   = time.Second
)

// Runner runs jobs. It is safe for concurrent use.
type Runner struct {
	Mode     string
	Handlers map[string]Handler // by action type
}

// executor claims a job's events, carries them out and records their outcomes.
type executor func(context.Context, *pg.Conn, pg.Claim) (messages.Report, error)

// executorOf is the one place in the Processor where action types are told apart.
func (r *Runner) executorOf(job messages.Job) executor {
	switch handler := r.Handlers[job.Channel.ActionType]; {
	case handler != nil:
		return func(ctx context.Context, conn *pg.Conn, claim pg.Claim) (messages.Report, error) {
			return deliver(ctx, conn, claim, handler)
		}
	case job.Batch:
		return runBatch
	}
	return func(ctx context.Context, conn *pg.Conn, claim pg.Claim) (messages.Report, error) {
		return runInTurn(ctx, conn, claim, max(job.Budget, Budget))
	}
}

// Delivers reports whether events of this type are carried out by a Handler.
func (r *Runner) Delivers(actionType string) bool { return r.Handlers[actionType] != nil }

// Run does a job. The report is valid even with an error, which is either a *pg.LostError or trouble
// that has left the events pending.
func (r *Runner) Run(ctx context.Context, job messages.Job) (messages.Report, error) {
	claim := pg.Claim{Mode: r.Mode, Channel: job.Channel, IDs: job.IDs, Limit: len(job.IDs), Floor: job.Floor}
	report, err := r.runWithinRate(ctx, job, claim)
	if pg.IsLost(err) {
		return report, err
	}
	if ctx.Err() != nil {
		// A cancelled event must be closed before it is offered again.
		report.Cancelled, err = job.Conn.ApplyCancels(context.WithoutCancel(ctx))
		return report, err
	}
	if err != nil {
		report.Hold = troubleHold
		return report, err
	}
	for _, result := range report.Results {
		if result.Status == pg.Throttled {
			report.Hold = throttledHold
		}
	}
	if len(job.Groups) > 0 && len(report.Results) > 0 {
		report.Next, err = job.Conn.Follow(ctx, r.Mode, job.Channel.Key, job.Groups, job.Floor, job.Follow)
		if !pg.IsLost(err) {
			err = nil // the next read of the channel finds the same
		}
	}
	return report, err
}

func (r *Runner) runWithinRate(ctx context.Context, job messages.Job, claim pg.Claim) (messages.Report, error) {
	execute := r.executorOf(job)
	if !job.Channel.RateLimited {
		return execute(ctx, job.Conn, claim)
	}
	reservation, err := job.Conn.Reserve(ctx, job.Channel.Key, claim.Limit)
	if err != nil || reservation.Granted == 0 {
		return messages.Report{Hold: max(time.Duration(reservation.WaitMS*float64(time.Millisecond)), time.Microsecond)}, err
	}
	claim.Limit = reservation.Granted
	report, err := execute(ctx, job.Conn, claim)
	unused := reservation.Granted
	for _, result := range report.Results {
		if started(result.Status) {
			unused--
		}
	}
	if unused > 0 && err == nil && ctx.Err() == nil {
		err = job.Conn.Refund(ctx, job.Channel.Key, reservation, unused)
	}
	return report, err
}

func started(s pg.Status) bool { return s.Closed() && s != pg.Expired && s != pg.Invalid }
