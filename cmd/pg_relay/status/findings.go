package status

import (
	"fmt"
	"strings"
	"time"

	"pg_relay/pg/monitor"
)

const (
	// growingWithin is how lately an event must have arrived for a paused channel's backlog to count as growing.
	growingWithin = 5 * time.Minute
	// oldTransaction is how long vacuum may be held back.
	oldTransaction = 5 * time.Minute
)

type judge struct {
	monitor.Snapshot
	maxWait  float64
	findings []Finding
}

func (j *judge) warn(f Finding) {
	f.Level = Warning
	j.findings = append(j.findings, f)
}

func (j *judge) fleet() {
	switch {
	case j.Server.Standby:
		j.warn(Finding{Code: "standby",
			Problem: "This server is a standby, where Processors and running events cannot be seen.",
			Remedy:  "Point PGHOST at the primary."})
	case len(j.Processors) == 0:
		j.findings = append(j.findings, Finding{Level: Critical, Code: "no_processor",
			Problem: "No Processor is running, so no event runs.",
			Remedy:  "Start pg_relay on this database. If it is started, its log says why it cannot connect."})
	}
	if j.Fleet.Paused {
		until := "until further notice"
		if j.Fleet.PauseUntil != nil {
			until = "for another " + j.until(*j.Fleet.PauseUntil)
		}
		j.warn(Finding{Code: "fleet_paused",
			Problem: fmt.Sprintf("Every channel is paused %s.", until),
			Remedy:  "To resume: SELECT pgrelay.start();"})
	}
}

func (j *judge) nodes() {
	for _, n := range j.Nodes {
		switch {
		case n.State == "catching up":
			j.warn(Finding{Code: "node_catching_up",
				Problem: fmt.Sprintf("Node %d has been away, and runs nothing until it has heard from the others.", n.ID),
				Remedy:  "If this lasts, check replication in both directions."})
		// This node's own silence is that of its Processors.
		case n.State == "silent" && !n.Local:
			takeover := fmt.Sprintf("reassign_node(%d, %d)", n.ID, j.Server.Node)
			if n.Leader {
				takeover = fmt.Sprintf("set_leader(%d)", j.Server.Node)
			}
			j.warn(Finding{Code: "node_silent",
				Problem: fmt.Sprintf("Node %d is silent: its last heartbeat was %s ago.", n.ID, span(j.Server.Now.Sub(n.LastHeartbeat).Seconds())),
				Remedy:  fmt.Sprintf("Check its Processors and replication from it. If it is really down: SELECT pgrelay.%s;", takeover)})
		}
	}
}

func (j *judge) channel(c monitor.Channel) {
	name := monitor.Literal(c.Name)
	waiting := plural(c.Due, "event", "events")
	if c.Estimated {
		waiting = "about " + waiting
	}
	longRun := c.LongestRun != nil && *c.LongestRun > j.maxWait
	longWait := c.OldestWait != nil && *c.OldestWait > j.maxWait

	if c.Failures > 0 && c.LastFailure != nil {
		failures := plural(c.Failures, "failure", "failures")
		if c.Capped {
			failures = "at least " + failures
		}
		j.warn(Finding{Code: "failures", Channel: c.Name,
			Problem: fmt.Sprintf("Channel %s had %s in the last 5 minutes. The latest: %s", name, failures, *c.LastFailure),
			Remedy:  fmt.Sprintf("Read the causes in the history and fix them, then: SELECT pgrelay.replay(%s, now() - interval '1 hour');", name)})
	}
	if longRun {
		j.warn(Finding{Code: "long_run", Channel: c.Name, Event: *c.LongestID,
			Problem: fmt.Sprintf("Event %s of channel %s has been running for %s.", *c.LongestID, name, span(*c.LongestRun)),
			Remedy:  fmt.Sprintf("To stop it: SELECT pgrelay.cancel(%s); A timeout on the channel stops the next one.", *c.LongestID)})
	}

	// Only the nearest cause of a wait is named.
	switch {
	case c.Paused && c.Due > 0:
		trend := ""
		if c.NewestWait != nil && *c.NewestWait < growingWithin.Seconds() {
			trend = ", and its backlog is growing"
		}
		j.warn(Finding{Code: "channel_paused", Channel: c.Name,
			Problem: fmt.Sprintf("Channel %s is paused with %s waiting%s.", name, waiting, trend),
			Remedy:  fmt.Sprintf("To resume: SELECT pgrelay.resume_channel(%s);", name)})
	case c.BlockedGroups > 0 && (longWait || c.BlockedUntil.Sub(j.Server.Now).Seconds() > j.maxWait):
		j.warn(Finding{Code: "group_blocked", Channel: c.Name, Event: *c.BlockedBy,
			Problem: fmt.Sprintf("Channel %s has %s: later events wait behind event %s, whose retry is due in %s.",
				name, plural(c.BlockedGroups, "blocked group", "blocked groups"), *c.BlockedBy, j.until(*c.BlockedUntil)),
			Remedy: fmt.Sprintf("Fix the cause of the retry, or give the event up: SELECT pgrelay.cancel(%s);", *c.BlockedBy)})
	case longWait && !longRun && !j.Fleet.Paused && len(j.Processors) > 0:
		j.warn(Finding{Code: "backlog", Channel: c.Name,
			Problem: fmt.Sprintf("Channel %s has %s waiting, the oldest for %s.", name, waiting, span(*c.OldestWait)),
			Remedy:  backlogRemedy(c)})
	}
}

func backlogRemedy(c monitor.Channel) string {
	switch {
	case c.Limited:
		return "The channel's own limits may be the cause: see its rate_limit, max_workers and concurrency_mode."
	case c.Rate == 0 && c.Running == 0:
		return "Nothing is taking its events. Look for busy workers, channels of higher priority, and warnings in the Processor's log."
	}
	return "Events arrive faster than they run. Raise --workers or the channel's batch_size, or start another Processor."
}

func (j *judge) schedules() {
	for _, s := range j.Schedules {
		if s.LastError != nil {
			j.warn(Finding{Code: "schedule_failed",
				Problem: fmt.Sprintf("Schedule %s queued nothing at its last tick: %s", monitor.Literal(s.Name), *s.LastError),
				Remedy:  fmt.Sprintf("Fix channel %s, or: SELECT pgrelay.unschedule(%s);", monitor.Literal(s.Channel), monitor.Literal(s.Name))})
		}
	}
}

func (j *judge) vacuum() {
	h := j.Holder
	if h == nil || h.HeldFor < oldTransaction.Seconds() {
		return
	}
	name := monitor.Literal(h.Name)
	var who, remedy string
	switch h.Kind {
	case "session":
		who = fmt.Sprintf("A transaction of role %s (pid %s, application %s)", monitor.Literal(h.Role), h.Name, monitor.Literal(h.Application))
		remedy = fmt.Sprintf("Have it commit, or end it: SELECT pg_terminate_backend(%s);", h.Name)
		// Its event would only start again.
		if strings.HasPrefix(h.Application, "pg_relay worker") {
			remedy = fmt.Sprintf("It is a running event. To stop it: SELECT pgrelay.cancel(id) FROM pgrelay.running() WHERE pid = %s;", h.Name)
		}
	case "prepared transaction":
		who = "Prepared transaction " + name
		remedy = fmt.Sprintf("Finish it: COMMIT PREPARED %[1]s; or ROLLBACK PREPARED %[1]s;", name)
	default:
		who = "Replication slot " + name
		remedy = fmt.Sprintf("Let its standby catch up. If the standby is gone: SELECT pg_drop_replication_slot(%s);", name)
	}
	j.warn(Finding{Code: "old_transaction", Remedy: remedy,
		Problem: fmt.Sprintf("%s has held back vacuum for at least %s, so the queue's dead rows pile up.", who, span(h.HeldFor))})
}

func (j *judge) until(t time.Time) string { return span(t.Sub(j.Server.Now).Seconds()) }
