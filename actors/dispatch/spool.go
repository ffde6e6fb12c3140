package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"pg_relay/pg"
	"pg_relay/transports/spool"
)

// spoolWriters is how many files of a batch are written at once, so that their syncs overlap.
const spoolWriters = 16

// Spooler is the Handler of action type pg_relay.file_spool.
type Spooler struct {
	Spool *spool.Spool
	Log   zerolog.Logger

	troubles troubles
}

// Deliver writes a file for each event.
func (h *Spooler) Deliver(ctx context.Context, _ *pg.Held, channel pg.Channel, events []pg.Event) ([]pg.Verdict, error) {
	verdicts := make([]pg.Verdict, len(events))
	var writers sync.WaitGroup
	for first := range min(spoolWriters, len(events)) {
		writers.Go(func() {
			for i := first; i < len(events); i += spoolWriters {
				verdicts[i] = h.write(ctx, channel.Name, events[i])
			}
		})
	}
	writers.Wait()
	return verdicts, nil
}

func (h *Spooler) write(ctx context.Context, channel string, event pg.Event) pg.Verdict {
	if ctx.Err() != nil {
		return pg.Verdict{Status: pg.Withheld}
	}
	began := time.Now()
	result := h.Spool.Write(ctx, channel, event.FirstID, event.Action, []byte(payloadOf(event)))
	switch result.Outcome {
	case spool.Written:
		return pg.Verdict{Status: pg.OK, Took: time.Since(began)}
	case spool.Permanent:
		return pg.Verdict{Status: pg.Failed, Detail: result.Detail, Took: time.Since(began)}
	}
	if ctx.Err() == nil && h.troubles.isNew(channel, string(result.Reason)) {
		h.Log.Warn().Str("channel", channel).Str("reason", string(result.Reason)).Str("detail", result.Detail).Msg("spool_withheld")
	}
	return pg.Verdict{Status: pg.Withheld}
}
