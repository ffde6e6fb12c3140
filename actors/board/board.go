// Package board is the dispatcher's picture of the queue: what to read next, and which events to
// hand out together. It does no I/O and keeps no clock. Being wrong costs time, never correctness,
// because every claim is checked by the database.
//
// Each channel has a lane. Nothing here walks the lanes: one is read only when it has news or a timer
// due, and the next to be served is the front of a heap.
package board

import (
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

// maxQueued is about how many events all lanes hold together. The more are busy, the less each reads ahead.
const maxQueued = 60000

// Config describes the Processor that a board serves.
type Config struct {
	Workers     int
	Budget      time.Duration                // how long a job should last, with few workers
	Delivers    func(actionType string) bool // tells the action types that are not run as SQL
	OnlyChannel string                       // if set, every other channel is left alone
	Selection   pg.Selection
}

// Board holds a lane for each channel that has had events.
type Board struct {
	config Config
	lanes  map[int64]*lane

	// What to read.
	feed     feed
	survey   survey
	listed   []*lane // they have news
	surveyed []*lane // a survey found events there
	urgent   bool    // some of those may well have events for a free worker
	timers   order
	occupied map[*lane]struct{} // they had due events when last read
	stalled  map[*lane]struct{} // their last events were refused, or their last job came to nothing
	asked    []*lane
	request  pg.ReadRequest
	settings uint64 // counts the times at which any channel's settings may have changed
	suspects []int64
	share    pg.Share
	due      []messages.Due

	// Whom to serve.
	turns
	holds         order
	queued, busy  int  // events in lanes, and lanes that have any
	sqlChannels   bool // some channel runs SQL
	metStatements bool // one of ours does
}

// New returns an empty board.
func New(config Config) *Board {
	return &Board{
		config: config, lanes: map[int64]*lane{}, occupied: map[*lane]struct{}{}, stalled: map[*lane]struct{}{},
		survey: newSurvey(), turns: newTurns(), settings: 1,
		timers: order{before: func(a, b *lane) bool { return a.readAt.Before(b.readAt) }, slot: func(l *lane) *int { return &l.timerSlot }},
		holds:  order{before: func(a, b *lane) bool { return a.holdUntil.Before(b.holdUntil) }, slot: func(l *lane) *int { return &l.holdSlot }},
	}
}

func (b *Board) lane(key int64) *lane {
	if b.lanes[key] == nil {
		b.lanes[key] = newLane(key)
	}
	return b.lanes[key]
}

// file puts a lane where its state says that it belongs. It must follow every change to a lane.
func (b *Board) file(now time.Time, l *lane) {
	b.queued, b.busy = b.queued+len(l.queue)-l.counted, b.busy+min(len(l.queue), 1)-min(l.counted, 1)
	l.counted = len(l.queue)

	var timed bool
	l.readAt, timed = l.nextRead()
	b.timers.set(l, timed)

	held := now.Before(l.holdUntil)
	b.holds.set(l, held)
	b.enter(l, !held && (len(l.queue) > 0 || l.expected()) && (l.MaxWorkers == 0 || l.active < l.MaxWorkers), b.config.Delivers(l.ActionType))

	setMember(b.occupied, l, l.occupied)
	setMember(b.stalled, l, l.stalls > 0 || l.fruitless > 0)
}

func setMember(set map[*lane]struct{}, l *lane, member bool) {
	if member {
		set[l] = struct{}{}
	} else {
		delete(set, l)
	}
}

// Unsettle notes that any channel's settings may have changed.
func (b *Board) Unsettle() { b.settings++ }

// Offer takes in a channel that a producer has named, and queues its event if that can be handed out without reading first.
func (b *Board) Offer(hint pg.Hint) {
	l := b.lane(hint.ChannelKey)
	if l.Paused {
		return
	}
	if hint.ID == 0 {
		l.retryAt = time.Time{} // the producer may have held a refused event
	} else if l.settings == b.settings && l.Name != "" && l.Lessee == "" && !l.grouped() && l.BatchSize == 1 && len(l.queue) == 0 {
		l.add(run{group: hint.ID, ids: []int64{hint.ID}})
	}
	b.list(&b.listed, l)
	b.file(b.now, l)
}

// HoldEnds returns when a lane that is being left alone may be served again, or else limit.
func (b *Board) HoldEnds(now, limit time.Time) time.Time {
	if l := b.holds.first(); l != nil && l.holdUntil.After(now) {
		return earlier(limit, l.holdUntil)
	}
	return limit
}

// patience is how long to leave alone what has come to nothing this many times in a row. The more jobs that takes
// and the more lanes are in that state, the longer it gets, so that together they cost a hundredth of the time.
func (b *Board) patience(times, jobs int) time.Duration {
	if times == 0 {
		return 0
	}
	longest := min(max(time.Duration(len(b.stalled)*jobs)*60*time.Millisecond, time.Second), 30*time.Second)
	return min(2*time.Millisecond<<(2*min(times-1, 8)), longest)
}
