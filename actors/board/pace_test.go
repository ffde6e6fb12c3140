package board

import (
	"slices"
	"testing"
	"time"

	"pg_relay/pg"
)

func TestBesideAnOpenProducerReadsGrowRarerUntilItEnds(t *testing.T) {
	var pace Pace
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	read := func(rest pg.Rest) time.Duration {
		pace.Begin(now)
		pace.End(now, rest, 0)
		wait := pace.Due(true).Sub(now)
		now = now.Add(wait)
		return wait
	}
	var waits []time.Duration
	for range 12 {
		waits = append(waits, read(pg.Beside))
	}
	if waits[0] != besidePoll || !slices.IsSorted(waits) || waits[11] != asleepPoll {
		t.Fatalf("waited %v", waits)
	}
	read(pg.Asleep)
	if wait := read(pg.Beside); wait != besidePoll {
		t.Fatalf("beside the next producer it began by waiting %v", wait)
	}
}

// No read counts the events of a paused channel, so only their wake-ups show that they still come.
func TestAStreamThatCannotRunSendsFewWakeUps(t *testing.T) {
	var pace Pace
	now, asleep, wakeUps := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), true, 0
	for end := now.Add(20 * time.Second); now.Before(end); now = now.Add(time.Millisecond) {
		if asleep {
			wakeUps++
			pace.Wake(now)
		}
		asleep = pace.Begin(now)
	}
	if wakeUps > 15*burstSize {
		t.Fatalf("20,000 events sent %d wake-ups", wakeUps)
	}
	now = now.Add(mostAwake + time.Second)
	for range burstSize {
		pace.Wake(now)
	}
	if pace.Begin(now) || !pace.Begin(now.Add(awakeFor+time.Millisecond)) {
		t.Fatal("a later burst did not keep it awake for just the usual time")
	}
}
