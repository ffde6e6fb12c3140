package actors

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"pg_relay/messages"
)

// Alerts says when an outage is reported, and how. Without Send none is.
type Alerts struct {
	StartupTimeout time.Duration // before the first connection
	StopTimeout    time.Duration // after it
	// Send makes one attempt, and returns an error that is safe to log.
	Send func(context.Context, Alert) error
}

// Alert reports an outage, or its end.
type Alert struct {
	Recovery bool
	messages.Connected
	Since  time.Time
	Reason string
}

// maxUnsent bounds the alerts that wait for a receiver that is down itself.
const maxUnsent = 16

// alertState outlives the outage watch, so that a restart neither repeats nor loses an alert.
type alertState struct {
	session messages.Connected
	outage  *messages.Disconnected
	alerted bool // for this outage
	unsent  []Alert
}

type sent struct {
	attempt context.Context //nolint:containedctx // identifies the attempt
	err     error
}

// outageWatch times outages. It sends from a goroutine, one alert at a time and in order, until each is delivered.
type outageWatch struct {
	*tree
	state    *alertState
	alarm    alarm
	failures backoff
	retryAt  time.Time
	attempt  context.Context //nolint:containedctx // nil unless a send is under way
	cancel   context.CancelFunc
}

func newOutageWatch(t *tree, state *alertState) *outageWatch {
	return &outageWatch{tree: t, state: state, alarm: t.newAlarm(outageWatchName)}
}

func (o *outageWatch) receive(message any) {
	s := o.state
	switch m := message.(type) {
	case messages.Disconnected:
		s.outage = &m
	case messages.Connected:
		s.session = m
		if s.alerted {
			s.unsent = append(s.unsent, Alert{Recovery: true, Connected: m, Since: s.outage.Since, Reason: s.outage.Reason})
			o.retryAt = time.Time{}
		}
		s.outage, s.alerted = nil, false
	case sent:
		o.onSent(m)
	case *actor.Started, tick:
	default:
		return
	}
	if o.Alerts.Send != nil {
		o.alarm.set(min(o.raise(), o.flush()))
	}
}

// raise queues the alert once the outage has lasted long enough, and returns when to look again.
func (o *outageWatch) raise() time.Duration {
	s := o.state
	if s.outage == nil || s.alerted {
		return time.Hour
	}
	patience := o.Alerts.StopTimeout
	if s.outage.Startup {
		patience = o.Alerts.StartupTimeout
	}
	if left := patience - time.Since(s.outage.Since); left > 0 {
		return left
	}
	if len(s.unsent) < maxUnsent {
		s.alerted = true
		s.unsent = append(s.unsent, Alert{Connected: s.session, Since: s.outage.Since, Reason: s.outage.Reason})
	}
	return time.Hour
}

// flush starts the next attempt if it is due, and returns when to look again.
func (o *outageWatch) flush() time.Duration {
	if o.attempt != nil || len(o.state.unsent) == 0 {
		return time.Hour
	}
	if left := time.Until(o.retryAt); left > 0 {
		return left
	}
	o.attempt, o.cancel = context.WithCancel(context.Background())
	attempt, alert := o.attempt, o.state.unsent[0]
	go func() { o.send(outageWatchName, sent{attempt, o.Alerts.Send(attempt, alert)}) }()
	return time.Hour
}

func (o *outageWatch) onSent(m sent) {
	if m.attempt != o.attempt {
		return
	}
	o.cancel()
	o.attempt = nil
	recovery := o.state.unsent[0].Recovery
	if m.err != nil {
		wait := o.failures.next()
		o.retryAt = time.Now().Add(wait)
		o.Log.Warn().Err(m.err).Bool("recovery", recovery).Stringer("retry_in", wait).Msg("outage_notify_failed")
		return
	}
	o.Log.Info().Bool("recovery", recovery).Msg("outage_notify_sent")
	o.state.unsent, o.failures = o.state.unsent[1:], 0
}

func (o *outageWatch) release() {
	o.alarm.stop()
	if o.cancel != nil {
		o.cancel()
	}
}
