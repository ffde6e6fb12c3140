package board

import (
	"time"

	"pg_relay/pg"
)

const (
	baseWindow = 1024
	maxWindow  = 16384
	// maxRuns bounds a lane's memory when many ordered groups each have more to come.
	maxRuns = 20000

	// A sweep rests for this many times its cost, so crossing dead or blocked rows takes a twentieth of the time.
	sweepRest = 20
	// backlogSweepRest is added while there is a backlog, whose head a sweep would only read again.
	backlogSweepRest = 200 * time.Millisecond
)

// run is the next events of one ordered group, or a single unordered event, which is a group of its own.
type run struct {
	group    int64
	ids      []int64
	floor    pg.Position // all that wait in the group lie after it
	followed bool        // it came from a worker, not from reading the lane
}

// lane is one channel: the events waiting for a worker, and how far the database has been read.
//
// Reads resume from the cursor. Events that commit late or are skipped lie behind it, so now and then
// a sweep starts from the floor, below which nothing can be waiting.
type lane struct {
	pg.Channel
	current bool // the settings cannot have changed unannounced

	queue  []run
	fresh  int                // runs in queue that are not followed
	known  map[int64]struct{} // groups that are queued or with a worker
	active int                // jobs with workers
	// refused holds the events skipped since the last sweep. Finding one again is no arrival.
	refused map[int64]bool

	floor     pg.Position
	cursor    pg.Position
	more      bool         // there may be events beyond the cursor
	sweepAt   *pg.Position // how far an unfinished sweep has come
	sweepDue  time.Time
	sweepOwed bool // the last read was no sweep, or an unfinished one
	size      int
	asked     pg.Window
	sweeping  bool // asked is part of a sweep

	sharing sharing

	holdUntil time.Time
	turn      uint64
	perEvent  time.Duration
	// After a joint failure, this many events run outside a batch, or in a job of their own.
	unbatched, alone int
}

func newLane(key int64) *lane {
	return &lane{
		Channel: pg.Channel{Key: key, Mode: pg.Concurrent},
		known:   map[int64]struct{}{}, refused: map[int64]bool{}, more: true, size: baseWindow,
	}
}

func (l *lane) capacity(workers int) int { return max(baseWindow, l.BatchSize*(workers+1)) }

func (l *lane) low(workers int) bool { return l.fresh <= l.capacity(workers)/2 }

// window says what to read next.
func (l *lane) window(now time.Time, workers int) pg.Window {
	start := l.floor
	if l.cursor.Before(start) {
		l.cursor = start
	}
	l.asked = pg.Window{Key: l.Key, After: l.cursor, Floor: l.floor, Size: max(l.size, l.capacity(workers))}
	l.sweeping = l.Mode == pg.PerChannel || l.cursor == start || !now.Before(l.sweepDue)
	switch {
	case !l.low(workers):
		l.asked.Size, l.sweeping = 0, false
	case l.sweeping && l.sweepAt != nil && start.Before(*l.sweepAt):
		l.asked.After = *l.sweepAt
	case l.sweeping:
		l.asked.After = start
	}
	return l.asked
}

// absorb takes in what the window held, and returns the number of new runs.
func (l *lane) absorb(now time.Time, horizon pg.Position, share pg.Share, found pg.Found) (added int) {
	fromFloor := l.asked.Size > 0 && l.asked.After == l.asked.Floor
	if found.Paused || found.Mode != l.Mode {
		l.clear()
	}
	l.Channel = found.Channel
	if fromFloor {
		l.raiseFloor(lower(found.First, horizon))
		l.sharing.sawHead(now, found.First)
	}
	if found.Paused {
		return 0
	} else if l.asked.Size == 0 {
		l.more = true
		return 0
	}
	full := found.Seen >= l.asked.Size
	behind := found.Seen > 0 && found.Last.Before(l.cursor)
	// A channel's first read has a window of the database's choosing, so its being full says little.
	shared := l.sharing.applies(now, full && l.asked.Size >= baseWindow, behind)
	for _, r := range found.Runs {
		if shared && !inShare(share, r.Group) {
			continue
		}
		if l.add(run{group: r.Group, ids: r.IDs, floor: lower(r.Start, horizon)}) && !l.refused[r.IDs[0]] {
			added++
		}
	}

	// Rows that cannot run here are crossed in ever larger steps.
	if l.size = baseWindow; full && len(found.Runs) < found.Seen/4 {
		l.size = min(2*l.asked.Size, maxWindow)
	}
	if found.Seen > 0 && !behind {
		l.cursor = found.Last
	}
	l.more, l.sweepOwed = full, !l.sweeping || full && behind
	if l.sweeping {
		clear(l.refused)
		l.sweepAt, l.sweepDue = nil, now.Add(sweepRest*found.Cost)
		if full {
			l.sweepDue = l.sweepDue.Add(backlogSweepRest)
		}
		if full && behind {
			l.sweepAt = &found.Last
		}
	}
	return added
}

// emptied takes in that nothing at all waits from the floor on.
func (l *lane) emptied(horizon pg.Position) {
	l.raiseFloor(horizon)
	clear(l.refused)
	l.cursor, l.sweepAt, l.more, l.sweepOwed = pg.Position{}, nil, false, false
}

func (l *lane) raiseFloor(to pg.Position) {
	if l.floor.Before(to) {
		l.floor = to
	}
}

// clear forgets the queued events and the way through the line.
func (l *lane) clear() {
	for _, r := range l.queue {
		delete(l.known, r.group)
	}
	l.queue, l.fresh = nil, 0
	l.cursor, l.sweepAt, l.more, l.sweepOwed = pg.Position{}, nil, false, false
}

func (l *lane) admit(r run) bool {
	if _, known := l.known[r.group]; known {
		return false
	}
	l.known[r.group] = struct{}{}
	if !r.followed {
		l.fresh++
	}
	return true
}

func (l *lane) add(r run) bool {
	if r.followed && len(l.queue) >= maxRuns || !l.admit(r) {
		return false
	}
	l.queue = append(l.queue, r)
	return true
}

// putBack returns runs to the front of the queue.
func (l *lane) putBack(runs []run) {
	var front []run
	for _, r := range runs {
		if l.admit(r) {
			front = append(front, r)
		}
	}
	if len(front) > 0 {
		l.queue = append(front, l.queue...)
	}
}

func (l *lane) pop() run {
	r := l.queue[0]
	l.queue = l.queue[1:]
	if !r.followed {
		l.fresh--
	}
	return r
}

func (l *lane) forget(runs []run) {
	for _, r := range runs {
		delete(l.known, r.group)
	}
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func lower(a, b pg.Position) pg.Position {
	if a.Before(b) {
		return a
	}
	return b
}
