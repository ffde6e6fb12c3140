package board

import (
	"testing"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

// Events that are locked elsewhere turn up in every sweep. They are no arrivals, and must not keep a Processor awake.
func TestEventsInOtherHandsLetTheProcessorSleep(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	queued := now.Add(-time.Second)
	locked := pg.Found{
		Channel: pg.Channel{Key: 1, Name: "c", ActionType: "sql", Mode: pg.Concurrent, BatchSize: 100},
		First:   pg.Position{Place: queued}, Last: pg.Position{Place: queued, FirstID: 30}, Seen: 30,
		DueIn: time.Hour, Cost: 200 * time.Microsecond,
	}
	for id := int64(1); id <= 30; id++ {
		locked.Runs = append(locked.Runs, pg.Run{Group: id, IDs: []int64{id}})
	}
	b := New(Config{Workers: 1, Budget: 40 * time.Millisecond, Delivers: func(string) bool { return false }})
	var pace Pace
	reads, jobs, rest := 0, 0, pg.Awake
	for end := now.Add(5 * time.Second); now.Before(end); now = now.Add(time.Millisecond) {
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
	t.Logf("%d reads and %d jobs in 5 s", reads, jobs)
	if rest != pg.Asleep || reads > 60 {
		t.Fatalf("still %s after %d reads", rest, reads)
	}
}
