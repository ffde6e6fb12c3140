package main

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"pg_relay/actors"
	"pg_relay/messages"
	"pg_relay/transports"
	"pg_relay/transports/lifecycle"
	"pg_relay/transports/senders"
)

const (
	defaultTestVariable = "PG_RELAY_TEST_NOTIFY"
	// stopNotifyTimeout keeps a dead receiver from holding up an exit past a service manager's patience.
	stopNotifyTimeout = 10 * time.Second
)

func testNotify(ctx context.Context, variable string, recovery bool, out io.Writer) error {
	set := senders.New()
	defer set.CloseIdle()
	err := lifecycle.TestNotify(ctx, set, variable, recovery, out)
	if errors.Is(err, lifecycle.ErrNotDelivered) {
		return exitError(exitFailure)
	}
	return err
}

// announcer sends the lifecycle notifications that are configured.
type announcer struct {
	notifier *lifecycle.Notifier
	log      zerolog.Logger
	starting sync.WaitGroup
	database string // once started
}

func (a *announcer) send(ctx context.Context, kind lifecycle.Kind, event lifecycle.Event) error {
	if !a.notifier.Has(kind) {
		return nil
	}
	if event.Database == "" {
		event.Database = os.Getenv("PGDATABASE")
	}
	if result := a.notifier.Send(ctx, kind, event); result.Outcome != transports.Sent {
		return errors.New(result.Detail)
	}
	return nil
}

func (a *announcer) started(ctx context.Context, session messages.Connected) {
	a.database = session.Database
	a.starting.Go(func() {
		event := lifecycle.Event{Database: session.Database, Instance: session.Instance, Since: time.Now(), Reason: "started"}
		if err := a.send(ctx, lifecycle.Start, event); err != nil {
			a.log.Warn().Err(err).Msg("start_notify_failed")
		}
	})
}

func (a *announcer) stopped(ctx context.Context, instance int, reason string) {
	ctx, cancel := context.WithTimeout(ctx, stopNotifyTimeout)
	defer cancel()
	event := lifecycle.Event{Database: a.database, Instance: instance, Since: time.Now(), Reason: reason}
	if err := a.send(ctx, lifecycle.Stop, event); err != nil {
		a.log.Warn().Err(err).Msg("stop_notify_failed")
	}
}

func (a *announcer) alerts(o options) actors.Alerts {
	alerts := actors.Alerts{StartupTimeout: time.Duration(o.startupTimeout), StopTimeout: time.Duration(o.stopTimeout)}
	if a.notifier.Has(lifecycle.Outage) {
		alerts.Send = func(ctx context.Context, alert actors.Alert) error {
			kind := lifecycle.Outage
			if alert.Recovery {
				kind = lifecycle.Recovery
			}
			return a.send(ctx, kind, lifecycle.Event{Database: alert.Database, Instance: alert.Instance, Since: alert.Since, Reason: alert.Reason})
		}
	}
	return alerts
}
