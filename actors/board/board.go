// Package board is the dispatcher's picture of the queue: what to read next, and which events to
// hand out together. It does no I/O and keeps no clock. Being wrong costs time, never correctness,
// because every claim is checked by the database.
package board

import (
	"cmp"
	"slices"
	"time"

	"pg_relay/pg"
)

const (
	horizonEvery = 50 * time.Millisecond
	surveyEvery  = 900 * time.Millisecond
	// A survey rests for this many times its cost: it crosses every dead index entry.
	surveyRest = 100
)

// Config describes the Processor that a board serves.
type Config struct {
	Workers     int
	Budget      time.Duration                // how long a job should last
	Delivers    func(actionType string) bool // tells the action types that are not run as SQL
	OnlyChannel string                       // if set, every other channel is left alone
}

// Board holds a lane for each channel.
type Board struct {
	config Config

	lanes      map[int64]*lane
	suspects   []int64
	share      pg.Share
	turns      uint64
	horizon    pg.Position
	horizonDue time.Time
	surveyDue  time.Time
	nextDue    time.Time // when a deferred event falls due
	asked      []*lane
}

// New returns an empty board.
func New(config Config) *Board { return &Board{config: config, lanes: map[int64]*lane{}} }

// Request says what to read. Its Reading must be absorbed before the next.
func (b *Board) Request(now time.Time) pg.ReadRequest {
	request := pg.ReadRequest{Horizon: !now.Before(b.horizonDue), Survey: !now.Before(b.surveyDue)}
	if request.Horizon {
		b.horizonDue = now.Add(horizonEvery)
	}
	b.asked = b.asked[:0]
	for _, l := range b.lanes {
		b.asked = append(b.asked, l)
		request.Windows = append(request.Windows, l.window(now, b.config.Workers))
	}
	return request
}

// Absorb takes in a reading, and returns how many events or groups were new.
func (b *Board) Absorb(now time.Time, reading pg.Reading) (added int) {
	b.suspects = reading.Suspects
	if reading.Paused {
		return 0
	}
	if !reading.Horizon.IsZero() {
		b.horizon = pg.Position{Place: reading.Horizon}
	}
	if reading.Share.Of > 0 {
		b.share = reading.Share
	}
	if reading.Rest != pg.Asleep {
		b.Unsettle()
	}
	b.nextDue = now.Add(time.Hour)
	reported := make(map[int64]bool, len(reading.Found))
	for _, found := range reading.Found {
		l := b.lanes[found.Key]
		if l == nil {
			// The database has read a channel that is new to us from its start, with a window of its own.
			l = newLane(found.Key)
			l.asked, l.sweeping = pg.Window{Size: max(found.Seen, 1)}, true
			b.lanes[found.Key] = l
		}
		if only := b.config.OnlyChannel; only != "" && found.Name != only {
			found.Paused = true
		}
		added += l.absorb(now, b.horizon, b.share, found)
		l.current, reported[found.Key] = reading.Rest == pg.Asleep, true
		b.nextDue = earlier(b.nextDue, now.Add(found.DueIn))
	}
	for _, l := range b.asked {
		if reported[l.Key] {
			continue
		}
		if l.emptied(b.horizon); l.Name == "" && len(l.known) == 0 && l.active == 0 {
			delete(b.lanes, l.Key)
		}
	}
	if reading.SurveyCost > 0 {
		b.absorbSurvey(now, reading)
	}
	return added
}

// absorbSurvey finds events that no lane would: those of an unregistered channel, and those below a
// floor, where only a clock that stepped back can put them.
func (b *Board) absorbSurvey(now time.Time, reading pg.Reading) {
	b.surveyDue = now.Add(max(surveyEvery, surveyRest*reading.SurveyCost))
	for _, head := range reading.Heads {
		if l := b.lanes[head.Key]; l == nil {
			b.lanes[head.Key] = newLane(head.Key)
		} else if head.Place.Before(l.floor.Place) {
			l.floor, l.cursor, l.sweepAt, l.more = pg.Position{Place: head.Place}, pg.Position{}, nil, true
		}
	}
}

// Unsettle notes that any channel's settings may have changed.
func (b *Board) Unsettle() {
	for _, l := range b.lanes {
		l.current = false
	}
}

// Offer queues an event that a producer has named, if it can be handed out without reading first.
func (b *Board) Offer(hint pg.Hint) {
	l := b.lanes[hint.ChannelKey]
	if hint.ID != 0 && l != nil && l.current && !l.Ordered() && !l.Paused && l.BatchSize == 1 && len(l.queue) == 0 {
		l.add(run{group: hint.ID, ids: []int64{hint.ID}})
	}
}

// ReadDue returns when the board next needs a read for reasons of its own; the past if it does now.
func (b *Board) ReadDue() time.Time {
	due := b.nextDue
	for _, l := range b.lanes {
		switch {
		case !l.low(b.config.Workers):
		case l.more:
			return time.Time{}
		case l.sweepOwed:
			due = earlier(due, l.sweepDue)
		}
	}
	return due
}

// HoldEnds returns when a lane that is being left alone may be served again, or else limit.
func (b *Board) HoldEnds(now, limit time.Time) time.Time {
	for _, l := range b.lanes {
		if len(l.queue) > 0 && l.holdUntil.After(now) {
			limit = earlier(limit, l.holdUntil)
		}
	}
	return limit
}

// next returns the lane whose turn it is, or nil.
func (b *Board) next(now time.Time) *lane {
	var best *lane
	for _, l := range b.lanes {
		// A lane whose next events are on their way keeps its precedence.
		expected := l.more && !l.Ordered() && l.Name != ""
		if len(l.queue) == 0 && !expected || now.Before(l.holdUntil) || l.MaxWorkers > 0 && l.active >= l.MaxWorkers {
			continue
		}
		if best == nil || compare(l, best) < 0 {
			best = l
		}
	}
	if best == nil || len(best.queue) == 0 {
		return nil
	}
	return best
}

func compare(a, b *lane) int {
	return cmp.Or(
		cmp.Compare(a.RunOrder, b.RunOrder),
		cmp.Compare(b.Priority, a.Priority),
		cmp.Compare(min(len(b.queue), 1), min(len(a.queue), 1)),
		cmp.Compare(a.turn, b.turn),
	)
}

func (b *Board) suspect(id int64) bool { return slices.Contains(b.suspects, id) }
