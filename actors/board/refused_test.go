package board

import (
	"testing"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

// besideLocked plays a span of time in which every read finds the same events, and workers skip them all.
func besideLocked(events int, span time.Duration) (reads, jobs int, rest pg.Rest) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	queued := now.Add(-time.Second)
	locked := pg.Found{
		Channel: pg.Channel{Key: 1, Name: "c", ActionType: "sql", Mode: pg.Concurrent, BatchSize: 1000},
		First:   pg.Position{Place: queued}, Last: pg.Position{Place: queued, FirstID: int64(events)}, Seen: events,
		DueIn: time.Hour, Cost: 200 * time.Microsecond,
	}
	for id := int64(1); id <= int64(events); id++ {
		locked.Runs = append(locked.Runs, pg.Run{Group: id, IDs: []int64{id}})
	}
	b := New(Config{Workers: 1, Budget: 40 * time.Millisecond, Delivers: func(string) bool { return false }})
	var pace Pace
	rest = pg.Awake
	for end := now.Add(span); now.Before(end); now = now.Add(time.Millisecond) {
		if a := b.Take(now, 1); a != nil {
			jobs++
			var report messages.Report
			for _, id := range a.Job.IDs {
				report.Results = append(report.Results, pg.Result{ID: id, Status: pg.Skipped})
			}
			b.Finish(now, a, report)
		} else if !earlier(pace.Due(true), b.ReadDue()).After(now) {
			found := locked
			if w := b.Request(now).Windows; len(w) > 0 && w[0].After == locked.Last {
				found.Seen, found.Runs = 0, nil
			}
			if rest = pg.Awake; pace.Begin(now) && reads > 0 {
				rest = pg.Asleep
			}
			reads++
			pace.End(now, rest, b.Absorb(now, pg.Reading{Rest: rest, Horizon: now, Found: []pg.Found{found}}))
		}
	}
	return reads, jobs, rest
}

// Events that are locked elsewhere turn up in every sweep. They are no arrivals, and must not keep a Processor awake.
func TestEventsInOtherHandsLetTheProcessorSleep(t *testing.T) {
	reads, jobs, rest := besideLocked(30, 5*time.Second)
	t.Logf("%d reads and %d jobs in 5 s", reads, jobs)
	if rest != pg.Asleep || reads > 60 {
		t.Fatalf("still %s after %d reads", rest, reads)
	}
}

func TestManyLockedEventsAreTriedLessOftenThanFew(t *testing.T) {
	_, few, _ := besideLocked(10, time.Minute)
	_, many, _ := besideLocked(500, time.Minute)
	if many == 0 || 2*many > few {
		t.Fatalf("500 events were tried %d times in a minute, and 10 events %d times", many, few)
	}
}
