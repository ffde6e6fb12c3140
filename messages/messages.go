// Package messages holds what the actors say to each other. A message is never changed once sent.
//
// Any of them may be lost, repeated or stale. Those about work name the connection that they belong
// to, and a receiver that has moved on to another connection drops them.
package messages

import (
	"context"
	"time"

	"pg_relay/pg"
)

// Shutdown goes from the process to the supervisor. Now skips the drain.
type Shutdown struct{ Now bool }

// Reload goes to the pool, from the probe on a new token or from the process on SIGHUP.
type Reload struct {
	Conn *pg.Conn // the control connection that saw the token; nil for a signal
}

// Connected goes from the pool to the supervisor once a session is ready, after a reload too.
// The supervisor passes it on to the outage watch.
type Connected struct {
	Instance int
	Database string
}

// Disconnected goes from the supervisor to the outage watch.
type Disconnected struct {
	Since   time.Time
	Reason  string
	Startup bool // there has been no session yet
}

// Fatal goes from the pool to the supervisor: the Processor cannot go on.
type Fatal struct{ Err error }

// Borrow goes to the pool from a worker, a lessee or the probe that needs a connection.
type Borrow struct {
	Asked  time.Time
	Worker int // 0 for the probe; the lessees come after the workers
}

// Lent goes from the pool to whoever has borrowed. The pool alone opens connections.
type Lent struct {
	Conn  *pg.Conn
	At    time.Time
	Fleet pg.Fleet // for the probe: the state when the session began
}

// Retire goes from the pool to each worker in a reload. It waits in the mailbox of a busy one.
// A lessee also gets it when a session begins, and borrows again if it has work.
type Retire struct{}

// ConnectionLost goes to the pool from whoever finds a connection unusable.
type ConnectionLost struct {
	Conn  *pg.Conn
	Err   error
	Death *pg.Death // set if events were running on it
	// Interrupted says that the Processor had cut those events off itself.
	Interrupted bool
}

// RollCall goes from a new dispatcher to the probe and the workers, which answer Online and Ready.
type RollCall struct{}

// Online goes from the probe to the dispatcher when it has a connection, and after each pulse.
type Online struct {
	Conn   *pg.Conn
	Paused bool
	Cancel []pg.Runner // running events that an operator has cancelled
}

// Offline goes from the probe to the dispatcher when it gives its connection up.
type Offline struct{}

// Wake goes from the probe to the dispatcher when a producer has called.
type Wake struct{ Hint pg.Hint }

// Read goes from the dispatcher to the probe, which answers with a Reading.
type Read struct {
	Conn    *pg.Conn
	Asked   time.Time // tells its Reading from one that an earlier dispatcher asked for
	Request pg.ReadRequest
}

// Reading answers a Read.
type Reading struct {
	Conn  *pg.Conn
	Asked time.Time
	pg.Reading
}

// Look goes from the dispatcher to a worker: complete a Reading that would have kept the probe too long.
// The worker sends the dispatcher that Reading, and then Done.
type Look struct {
	Ctx     context.Context //nolint:containedctx // as for a Job
	Conn    *pg.Conn
	Request pg.ReadRequest
	Reading Reading
}

// Chore goes from the probe to the dispatcher, which gives it to the next free worker: a duty that would have kept the
// probe too long. It replaces one of the same name that is still waiting.
type Chore struct {
	Name string
	Conn *pg.Conn // set by the dispatcher
	Do   func(*pg.Conn) error
}

// Inspect goes from the dispatcher to the probe: are these workers' connections still there?
type Inspect struct {
	Idle    []*pg.Conn
	Awaited []*pg.Conn // their workers have long been waiting for a reply
}

// Query goes from the process to the probe, which runs it on the control connection.
type Query struct {
	Run  func(*pg.Conn) error
	Done chan<- error // buffered
}

// Ready goes from a worker to the dispatcher when it has a connection and nothing to do,
// or with no Conn when it has given its connection up.
type Ready struct {
	Worker int
	Conn   *pg.Conn
}

// Job goes from the dispatcher to a worker, one at a time. Its ids are hints: the claim decides.
type Job struct {
	Ctx     context.Context //nolint:containedctx // a busy worker reads no mail, so this is how it is interrupted
	Conn    *pg.Conn
	Channel pg.Channel
	IDs     []int64
	Batch   bool          // they may share a transaction
	Floor   pg.Position   // all that wait in their groups lie after it
	Groups  []int64       // ordered groups to report the next events of
	Follow  int           // how many for each group
	Budget  time.Duration // how long it goes on starting events; 0 for the least
}

// Report is what a worker made of a Job.
type Report struct {
	Results []pg.Result // events without one were not tried
	Next    []pg.Run    // for the job's groups
	// Cancelled holds the cancels, of any channel, that an interrupted worker has carried out.
	Cancelled []pg.Cancellation
	// Split means that the events failed together, at no cost to any: try them more singly.
	Split bool
	Hold  time.Duration // leave the channel alone for this long
}

// Done goes from a worker to the dispatcher after a Job or a Purge.
type Done struct {
	Worker int
	Conn   *pg.Conn
	Lost   bool
	Report
}

// Purge goes from the janitor to the dispatcher, which gives it to the next free worker.
type Purge struct {
	Conn *pg.Conn // set by the dispatcher
	From pg.PurgePosition
}

// Purged goes from that worker to the janitor.
type Purged struct {
	Next pg.PurgePosition
	Took time.Duration
}

// Due goes from the dispatcher to a lessee: this channel has due events or, if it is paused, is not to be served.
type Due struct {
	Channel pg.Channel
	Floor   pg.Position // all that wait lie after it
	Horizon pg.Position // no event can commit before it any more
}

// Forget goes from the dispatcher to the lessees when the fleet pauses or a session begins: no earlier Due holds.
type Forget struct{}

// Resurvey goes from a new lessee to the dispatcher, which then sends every Due again.
type Resurvey struct{}

// Cancels goes from the probe to the lessees: an operator has cancelled these running events.
type Cancels struct{ IDs []int64 }

// Drain goes from the supervisor to the dispatcher and the lessees: start nothing more, and answer Drained once
// nothing runs. Cancel interrupts what does.
type Drain struct{ Cancel bool }

// Drained answers Drain.
type Drained struct{ Actor string }

// Status is the state of a Processor.
type Status struct {
	Connected bool // with preflight passed
	Paused    bool
	Draining  bool
	Workers   int
	Busy      int
}

// AskStatus goes from the process through the supervisor to the dispatcher, so that an answer shows both alive.
type AskStatus struct {
	Reply chan<- Status // buffered
}
