package actors

import (
	"maps"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"pg_relay/pg"
)

// report logs what became of events. It leaves out the error's text, which may quote the payload.
func (t *tree) report(channel string, results []pg.Result) {
	if t.Hooks.Outcomes != nil && len(results) > 0 {
		t.Hooks.Outcomes(channel, results)
	}
	for _, r := range results {
		line := t.Log.WithLevel(levelOf(r.Status))
		if !line.Enabled() {
			continue
		}
		line.Str("outcome", string(r.Status)).Str("queue_id", strconv.FormatInt(r.ID, 10))
		if channel != "" {
			line.Str("channel", channel)
		}
		if r.LogID != 0 {
			line.Str("log_id", strconv.FormatInt(r.LogID, 10))
		}
		if r.SQLState != "" {
			line.Str("sqlstate", r.SQLState)
		}
		line.Msg(string(r.Status))
	}
}

// reportCancels reports the cancels that have been carried out, and returns the events that are still running.
func (t *tree) reportCancels(cancels []pg.Cancellation) (running []int64) {
	for _, c := range cancels {
		if c.Status == pg.Running {
			running = append(running, c.ID)
		} else {
			t.report(c.Channel, []pg.Result{c.Result})
		}
	}
	return running
}

func levelOf(status pg.Status) zerolog.Level {
	switch {
	case status == pg.OK, status == pg.Expired, !status.Closed():
		return zerolog.DebugLevel
	case status == pg.Invalid, status == pg.Cancelled:
		return zerolog.InfoLevel
	case status == pg.RetryScheduled:
		return zerolog.WarnLevel
	default:
		return zerolog.ErrorLevel
	}
}

// warnings keeps a lasting fault from flooding the log.
type warnings struct {
	last map[string]time.Time
}

// due reports whether it is a minute since the last warning on this subject.
func (w *warnings) due(subject string) bool {
	maps.DeleteFunc(w.last, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	if _, recent := w.last[subject]; recent {
		return false
	}
	if w.last == nil {
		w.last = map[string]time.Time{}
	}
	w.last[subject] = time.Now()
	return true
}
