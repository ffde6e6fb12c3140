// Package lifecycle sends the notifications that cannot go through the queue: start, stop,
// outage and recovery. Each is a JSON contract in an environment variable.
package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"pg_relay/transports"
)

// Kind is an occasion for a notification.
type Kind string

// The kinds of notification.
const (
	Start    Kind = "start"
	Stop     Kind = "stop"
	Outage   Kind = "outage"
	Recovery Kind = "recovery"
	test     Kind = "test"
)

// notice is one checked message of a contract.
type notice struct {
	sender  transports.Sender
	profile json.RawMessage
	message json.RawMessage
}

type contract struct {
	Transport string          `json:"transport"`
	Profile   json.RawMessage `json:"profile"`
	Message   json.RawMessage `json:"message"`
	Outage    json.RawMessage `json:"outage_message"`
	Recovery  json.RawMessage `json:"recovery_message"`
}

// parse checks the contract in a variable. Its message is for the given kind; an Outage
// contract has an outage_message instead, and may have a recovery_message.
func parse(senders transports.Set, variable, text string, kind Kind) (map[Kind]notice, error) {
	notices, err := parseContract(senders, text, kind)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return notices, nil
}

func parseContract(senders transports.Set, text string, kind Kind) (map[Kind]notice, error) {
	var c contract
	if err := transports.DecodeObject([]byte(text), &c); err != nil {
		if fault, ok := errors.AsType[*transports.FieldError](err); ok && fault.Field == "" {
			fault.Field = "the contract"
		}
		return nil, err
	}
	sender, err := senders.Lookup(c.Transport)
	if err != nil {
		return nil, err
	}
	var hook struct{ Classifier string }
	if json.Unmarshal(c.Profile, &hook) == nil && hook.Classifier != "" {
		return nil, transports.Invalid("profile.classifier", "needs the database, which a contract does without; remove it")
	}
	key, message := "message", c.Message
	if kind == test && transports.IsAbsent(c.Message) && !transports.IsAbsent(c.Outage) {
		kind = Outage
	}
	switch {
	case kind == Outage && !transports.IsAbsent(c.Message):
		return nil, transports.Invalid("message", "does not belong in an outage contract; name it outage_message")
	case kind == Outage:
		key, message = "outage_message", c.Outage
	case !transports.IsAbsent(c.Outage) || !transports.IsAbsent(c.Recovery):
		return nil, transports.Invalid("", "outage_message and recovery_message belong in "+transports.OutageNotifyVar+"; here, use message")
	}

	notices := map[Kind]notice{kind: {sender, c.Profile, message}}
	if err = notices[kind].check(key); err != nil || transports.IsAbsent(c.Recovery) {
		return notices, err
	}
	notices[Recovery] = notice{sender, c.Profile, c.Recovery}
	return notices, notices[Recovery].check("recovery_message")
}

// check refuses now, while someone is watching, what would fail during an outage.
func (n notice) check(key string) error {
	if transports.IsAbsent(n.message) {
		return transports.Invalid(key, "is required")
	}
	d, err := n.delivery("check", Event{Host: "host", Database: "database", Since: time.Now(), Reason: "reason"})
	if err == nil {
		err = n.sender.Check(d)
	}
	if fault, ok := errors.AsType[*transports.FieldError](err); ok {
		if rest, inMessage := strings.CutPrefix(fault.Field, "message"); inMessage {
			fault.Field = key + rest
		}
	}
	return err
}

func (n notice) delivery(id string, e Event) (transports.Delivery, error) {
	message, err := transports.ParseMessage(transports.MapStrings(n.message, e.fill))
	return transports.Delivery{ID: id, Profile: n.profile, Message: message}, err
}
