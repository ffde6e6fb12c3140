package actors

import (
	"context"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"pg_relay/actors/board"
	"pg_relay/actors/dispatch"
	"pg_relay/messages"
	"pg_relay/pg"
)

const (
	// A job that overruns its budget by this much has met a slow event, and will start no other.
	stuckAfter = 2 * dispatch.Budget
	// A worker that has waited this long for the database has its connection looked into.
	silentAfter = 5 * time.Second
	// After a worker has lost its connection nothing is handed out, so that an event that kills
	// backends is counted before it kills again. The pool's reset ends the wait sooner.
	lossWait = 4 * time.Second
)

// seat is the dispatcher's record of a worker.
type seat struct {
	conn       *pg.Conn // nil while it has none
	busy       bool
	assignment *board.Assignment // nil for a purge, a look or a chore
	look       *messages.Look
	chore      bool
	cancel     context.CancelFunc // nil for a purge or a chore
}

func (s *seat) free() bool { return s.conn != nil && !s.busy && s.conn.Context().Err() == nil }

// dispatcher asks the probe for events and hands them to workers.
type dispatcher struct {
	*tree
	alarm  alarm
	seats  []seat // by worker number less one
	board  *board.Board
	pace   board.Pace
	purge  *messages.Purge
	chores []messages.Chore
	look   *messages.Look // a read that waits for a worker

	control   *pg.Conn // the session that the board belongs to
	online    bool
	paused    bool
	draining  bool
	reading   bool
	asked     time.Time
	request   pg.ReadRequest
	waitUntil time.Time
	inspectAt time.Time
}

func newDispatcher(t *tree) *dispatcher {
	return &dispatcher{tree: t, alarm: t.newAlarm(dispatcherName), seats: make([]seat, t.Identity.Workers)}
}

func (d *dispatcher) receive(message any) {
	now := time.Now()
	switch m := message.(type) {
	case *actor.Started:
		d.send(probeName, messages.RollCall{})
		for i := range d.seats {
			d.send(workerName(i+1), messages.RollCall{})
		}
	case messages.Online:
		d.onOnline(now, m)
	case messages.Offline:
		d.abandonRead(now)
		d.online = false
	case messages.Wake:
		d.onWake(now, m.Hint)
	case messages.Reading:
		// An answer to a predecessor's question would be taken for a read from the start.
		if d.reading && m.Conn == d.control && m.Asked.Equal(d.asked) {
			d.onReading(now, m)
		}
	case messages.Ready:
		if s := &d.seats[m.Worker-1]; s.conn != m.Conn {
			d.vacate(s)
			s.conn = m.Conn
		}
	case messages.Done:
		d.onDone(now, m)
	case messages.Resurvey:
		if d.board != nil {
			d.board.Resurvey()
		}
	case messages.Purge:
		d.purge = &m
	case messages.Chore:
		d.chores = append(slices.DeleteFunc(d.chores, func(c messages.Chore) bool { return c.Name == m.Name }), m)
	case messages.Drain:
		d.draining = true
		if m.Cancel {
			d.cancelAll()
		}
	case messages.AskStatus:
		m.Reply <- messages.Status{Connected: d.online, Paused: d.paused, Draining: d.draining, Workers: len(d.seats), Busy: d.busy()}
	}
	d.step(now)
}

func (d *dispatcher) onOnline(now time.Time, m messages.Online) {
	// After a failover, events below the old floors may be pending again.
	if m.Conn != d.control {
		d.control, d.reading, d.look, d.waitUntil = m.Conn, false, nil, time.Time{}
		d.board, d.pace = board.New(board.Config{
			Workers: len(d.seats), Budget: dispatch.Budget, Delivers: d.runner.Delivers,
			OnlyChannel: d.OnlyChannel, Selection: d.Identity.Selection,
		}), board.Pace{}
		d.tellLessees(messages.Forget{})
	}
	if d.paused && !m.Paused {
		d.pace.Wake(now)
	}
	d.online = true
	d.setPaused(m.Paused)

	var inspect messages.Inspect
	for i := range d.seats {
		s := &d.seats[i]
		if s.free() {
			inspect.Idle = append(inspect.Idle, s.conn)
		}
		if s.look != nil && now.Sub(d.asked) > silentAfter {
			inspect.Awaited = append(inspect.Awaited, s.conn)
		}
		if s.assignment == nil {
			continue
		}
		job := s.assignment.Job
		if slices.ContainsFunc(m.Cancel, func(r pg.Runner) bool { return r.PID == s.conn.Backend().PID && slices.Contains(job.IDs, r.ID) }) {
			s.cancel()
		}
		// A delivery leaves its backend idle for good reason, and its calls have deadlines.
		if now.Sub(s.assignment.Since) > silentAfter && !d.runner.Delivers(job.Channel.ActionType) {
			inspect.Awaited = append(inspect.Awaited, s.conn)
		}
	}
	if now.After(d.inspectAt) {
		d.inspectAt = now.Add(pulseEvery / 2)
		d.send(probeName, inspect)
	}
}

func (d *dispatcher) onReading(now time.Time, m messages.Reading) {
	if m.Unread {
		d.look = &messages.Look{Request: d.request, Reading: m}
		return
	}
	d.reading = false
	d.setPaused(m.Paused)
	added := d.board.Absorb(now, m.Reading)
	if d.pace.End(now, m.Rest, added); d.board.Urgent() {
		d.pace.Hurry()
	}
	if added > 0 && d.free() == 0 {
		d.pace.Swamped(now)
	}
	for _, due := range d.board.Due() {
		d.send(due.Channel.Lessee, due)
	}
}

func (d *dispatcher) setPaused(paused bool) {
	if paused && !d.paused {
		d.tellLessees(messages.Forget{})
		d.board.Resurvey()
	}
	d.paused = paused
}

// abandonRead tells the board that it will get no answer. A paused fleet's answer is as empty.
func (d *dispatcher) abandonRead(now time.Time) {
	if d.reading {
		d.board.Absorb(now, pg.Reading{Fleet: pg.Fleet{Paused: true}})
	}
	d.reading, d.look = false, nil
}

func (d *dispatcher) onWake(now time.Time, hint pg.Hint) {
	if !d.online {
		return
	}
	d.pace.Wake(now)
	d.board.Woken(now)
	if hint == (pg.Hint{}) {
		d.board.Unsettle()
		return
	}
	if d.board.Offer(hint); d.free() == 0 {
		d.pace.Swamped(now)
	}
}

func (d *dispatcher) onDone(now time.Time, m messages.Done) {
	s := &d.seats[m.Worker-1]
	if m.Conn != s.conn || !s.busy {
		return
	}
	if m.Lost {
		d.vacate(s)
		if d.online && d.control.Context().Err() == nil {
			d.waitUntil = now.Add(lossWait)
		}
		return
	}
	if s.cancel != nil {
		s.cancel()
	}
	if s.assignment != nil {
		d.board.Finish(now, s.assignment, m.Report)
	}
	*s = seat{conn: s.conn}
}

// vacate forgets a worker's connection, and takes back what it had in hand.
func (d *dispatcher) vacate(s *seat) {
	if s.cancel != nil {
		s.cancel()
	}
	if s.assignment != nil {
		s.assignment.Abandon()
	}
	if s.look != nil && d.reading && s.look.Reading.Asked.Equal(d.asked) {
		d.look = s.look
	}
	*s = seat{}
}

// step does whatever is possible now, and sets the alarm for what will be.
func (d *dispatcher) step(now time.Time) {
	switch {
	case d.draining && d.busy() == 0:
		d.send(supervisorName, messages.Drained{Actor: dispatcherName})
		return
	case d.draining || !d.online || d.paused:
		return
	case now.Before(d.waitUntil):
		d.alarm.set(d.waitUntil.Sub(now))
		return
	}
	d.reofferStuck(now)
	d.assign(now)

	next := now.Add(time.Second)
	if !d.reading {
		if next = earliest(d.pace.Due(d.free() > 0), d.board.ReadDue()); !next.After(now) {
			d.request = d.board.Request(now)
			d.request.Sleep = d.pace.Begin(now)
			d.reading, d.asked, next = true, now, now.Add(time.Second)
			d.send(probeName, messages.Read{Conn: d.control, Asked: now, Request: d.request})
		}
	}
	for _, s := range d.seats {
		if a := s.assignment; a != nil && a.Divisible() {
			next = earliest(next, a.Since.Add(a.Job.Budget+stuckAfter))
		}
	}
	d.alarm.set(d.board.HoldEnds(now, next).Sub(now))
}

func (d *dispatcher) reofferStuck(now time.Time) {
	for _, s := range d.seats {
		if a := s.assignment; a != nil && a.Divisible() && now.Sub(a.Since) >= a.Job.Budget+stuckAfter {
			a.Reoffer()
		}
	}
}

func (d *dispatcher) assign(now time.Time) {
	for i := range d.seats {
		s := &d.seats[i]
		if !s.free() {
			continue
		}
		if d.look != nil {
			look := *d.look
			look.Ctx, s.cancel = context.WithCancel(s.conn.Context())
			look.Conn, s.busy, s.look, d.look = s.conn, true, d.look, nil
			d.send(workerName(i+1), look)
			continue
		}
		if len(d.chores) > 0 && !slices.ContainsFunc(d.seats, func(s seat) bool { return s.chore }) {
			d.chores[0].Conn = s.conn
			d.send(workerName(i+1), d.chores[0])
			s.busy, s.chore, d.chores = true, true, d.chores[1:]
			continue
		}
		if d.purge != nil {
			d.send(workerName(i+1), messages.Purge{Conn: s.conn, From: d.purge.From})
			s.busy, d.purge = true, nil
			continue
		}
		if s.assignment = d.board.Take(now, d.free()); s.assignment == nil {
			return
		}
		job := s.assignment.Job
		job.Ctx, s.cancel = context.WithCancel(s.conn.Context())
		job.Conn, s.busy = s.conn, true
		d.send(workerName(i+1), job)
	}
}

func (d *dispatcher) free() (n int) {
	for i := range d.seats {
		if d.seats[i].free() {
			n++
		}
	}
	return n
}

func (d *dispatcher) busy() (n int) {
	for _, s := range d.seats {
		if s.busy && s.conn.Context().Err() == nil {
			n++
		}
	}
	return n
}

func (d *dispatcher) cancelAll() {
	for _, s := range d.seats {
		if s.cancel != nil {
			s.cancel()
		}
	}
}

// release interrupts the running jobs, which no later dispatcher could cancel or drain.
func (d *dispatcher) release() {
	d.alarm.stop()
	d.cancelAll()
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
