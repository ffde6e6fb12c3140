package lifecycle

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"pg_relay/transports"
)

// ErrNotDelivered is TestNotify's error for a valid contract whose send failed.
var ErrNotDelivered = errors.New("the test notification was not delivered")

// TestNotify implements --test-notify: it sends the contract in variable, or in
// PG_RELAY_TEST_NOTIFY when that is "", and writes the result to out. It returns nil only for a
// delivered message. An error other than ErrNotDelivered means that nothing was sent or written.
func TestNotify(ctx context.Context, senders transports.Set, variable string, recovery bool, out io.Writer) error {
	if err := transports.CheckEnvAllow(); err != nil {
		return err
	}
	variable = cmp.Or(strings.TrimSpace(variable), transports.TestNotifyVar)
	if strings.ContainsAny(variable, "{=") {
		return fmt.Errorf("--test-notify takes a variable's name, such as %s, not its value", transports.OutageNotifyVar)
	}
	kind := test
	for _, v := range daemonVars {
		if strings.EqualFold(v.name, variable) {
			variable, kind = v.name, v.kind
		}
	}
	text := strings.TrimSpace(os.Getenv(variable))
	if text == "" {
		return fmt.Errorf(`%s is not set; set it to a contract: {"transport": ..., "profile": {...}, "message": {...}}`, variable)
	}
	notices, err := parse(senders, variable, text, kind)
	if err != nil {
		return err
	}
	n := &Notifier{notices: notices, run: rand.Text()}
	switch {
	case recovery && !n.Has(Recovery):
		return fmt.Errorf("%s has no recovery_message; --recovery needs an outage contract with one", variable)
	case recovery:
		kind = Recovery
	case n.Has(Outage):
		kind = Outage
	}

	defer senders.CloseIdle()
	result := n.Send(ctx, kind, Event{Database: os.Getenv("PGDATABASE"), Since: time.Now(), Reason: "test by --test-notify"})
	if result.Outcome != transports.Sent {
		_, _ = fmt.Fprintf(out, "%s: %s message not delivered, %s failure (%s)\n", variable, kind, result.Outcome, result.Detail)
		return ErrNotDelivered
	}
	_, _ = fmt.Fprintf(out, "%s: %s message delivered (%s)\n", variable, kind, result.Detail)
	return nil
}
