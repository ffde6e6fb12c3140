// Package status judges a snapshot of the queue, and words what is wrong and what to do about it.
package status

import (
	"errors"
	"time"

	"pg_relay/pg/monitor"
)

// Level is a verdict, numbered as monitoring checks number their exit statuses.
type Level int

// The verdicts.
const (
	OK Level = iota
	Warning
	Critical
	Unknown
)

func (l Level) String() string { return [...]string{"ok", "warning", "critical", "unknown"}[l] }

// MarshalText spells the level out in JSON.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// DefaultMaxWait is how long an event may wait or run before that counts as trouble.
const DefaultMaxWait = 5 * time.Minute

// Finding is one piece of trouble.
type Finding struct {
	Level   Level  `json:"level"`
	Code    string `json:"code"` // stable, for scripts
	Channel string `json:"channel,omitempty"`
	Event   string `json:"event,omitempty"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Report is a verdict with its reasons. It has no Snapshot when none could be read.
type Report struct {
	Level    Level     `json:"status"`
	Findings []Finding `json:"findings"`
	*monitor.Snapshot
}

// Judge reports on a snapshot.
func Judge(s monitor.Snapshot, maxWait time.Duration) Report {
	j := judge{Snapshot: s, maxWait: maxWait.Seconds(), findings: []Finding{}}
	j.fleet()
	j.nodes()
	for _, channel := range s.Channels {
		j.channel(channel)
	}
	j.schedules()
	j.vacuum()

	report := Report{Findings: j.findings, Snapshot: &s}
	for _, finding := range j.findings {
		report.Level = max(report.Level, finding.Level)
	}
	return report
}

// Failed reports on a snapshot that could not be read.
func Failed(err error) Report {
	finding := Finding{Level: Unknown, Code: "unreadable", Problem: err.Error()}
	if cause, ok := errors.AsType[*monitor.Error](err); ok {
		finding.Problem, finding.Remedy = cause.Message, cause.Hint
		if cause.Kind == monitor.Unreachable {
			finding.Level, finding.Code = Critical, "unreachable"
		}
	}
	return Report{Level: finding.Level, Findings: []Finding{finding}}
}
