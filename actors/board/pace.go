package board

import (
	"time"

	"pg_relay/pg"
)

const (
	asleepPoll = time.Second
	besidePoll = 250 * time.Millisecond
	busyPoll   = 40 * time.Millisecond // no worker is free
	minPoll    = time.Millisecond
	maxPoll    = 20 * time.Millisecond

	// From burstSize arrivals within burstSpan, wake-ups would begin to serialise producers' commits.
	burstSize = 25
	burstSpan = 50 * time.Millisecond
	awakeFor  = 250 * time.Millisecond
	mostAwake = 2 * time.Second
)

// Pace decides when to read the queue, and whether to be woken or to poll. The zero Pace reads at once.
type Pace struct {
	read       time.Time
	wait       time.Duration
	woken      bool
	burstStart time.Time
	arrivals   int
	awakeUntil time.Time
	awakeSpan  time.Duration // of the last burst that began in its sleep
	beside     time.Time     // since when that has been its state of rest
}

// Wake notes a wake-up.
func (p *Pace) Wake(now time.Time) {
	p.woken = true
	p.arrived(now, 1)
}

// Swamped notes that events have come while no worker was free. A wake-up then starts nothing sooner, and on a slow
// disk the commits that it serialises may never come fast enough to make a burst. Actions that queue events do just that.
func (p *Pace) Swamped(now time.Time) { p.awakeUntil = later(p.awakeUntil, now.Add(awakeFor)) }

func (p *Pace) arrived(now time.Time, n int) {
	if now.Sub(p.burstStart) > burstSpan {
		p.burstStart, p.arrivals = now, 0
	}
	if p.arrivals += n; p.arrivals < burstSize {
		return
	}
	// Reads do not count events that cannot run, so a stream of those shows only as a burst after each try to sleep.
	if rested := now.Sub(p.awakeUntil); rested > 2*burstSpan {
		p.awakeSpan = awakeFor
	} else if rested > 0 {
		p.awakeSpan = min(2*max(p.awakeSpan, awakeFor), mostAwake)
		p.awakeUntil = now.Add(p.awakeSpan)
	}
	p.Swamped(now)
}

// Begin notes that a read begins, and reports whether to fall asleep with it.
func (p *Pace) Begin(now time.Time) (sleep bool) {
	p.woken, p.read = false, now
	return now.After(p.awakeUntil)
}

// End notes that the read found added new events, and left the Processor in this state of rest.
func (p *Pace) End(now time.Time, rest pg.Rest, added int) {
	took := now.Sub(p.read)
	p.read = now
	if rest != pg.Beside {
		p.beside = time.Time{}
	} else if p.beside.IsZero() {
		p.beside = now
	}
	switch {
	case rest == pg.Asleep:
		p.wait = asleepPoll
	case rest == pg.Beside:
		// Only producers that have been open all this time can commit unheard, and the wait adds little to theirs.
		p.wait = min(max(now.Sub(p.beside)/3, besidePoll), asleepPoll)
	case added > 0:
		p.wait = minPoll
		p.arrived(now, added)
	default:
		p.wait = max(min(2*p.wait, maxPoll), minPoll, min(took, asleepPoll))
	}
}

// Hurry notes, after End, that the read has brought news of events that it did not fetch.
func (p *Pace) Hurry() { p.wait = 0 }

// Due returns when the next read is due.
func (p *Pace) Due(workerFree bool) time.Time {
	switch {
	case p.woken:
		return time.Time{}
	case workerFree:
		return p.read.Add(p.wait)
	}
	return p.read.Add(max(p.wait, busyPoll))
}
