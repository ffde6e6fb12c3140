package board_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pg_relay/actors/board"
	"pg_relay/messages"
	"pg_relay/pg"
)

var t0 = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newBoard() *board.Board {
	return board.New(board.Config{Workers: 2, Budget: 40 * time.Millisecond, Delivers: func(kind string) bool { return kind == "notify" }})
}

func channel(key int64) pg.Channel {
	return pg.Channel{Key: key, Name: "channel", ActionType: "sql", RunOrder: 1, Mode: pg.Concurrent, BatchSize: 1}
}

// found is a window that held these events, each a group of its own.
func found(c pg.Channel, ids ...int64) pg.Found {
	f := pg.Found{Channel: c, Seen: len(ids), DueIn: time.Hour, Cost: time.Millisecond}
	for _, id := range ids {
		f.Runs = append(f.Runs, pg.Run{Group: id, IDs: []int64{id}, Start: pg.Position{Place: t0, FirstID: id - 1}})
	}
	f.First, f.Last = f.Runs[0].Start, pg.Position{Place: t0, FirstID: ids[len(ids)-1]}
	return f
}

func read(b *board.Board, now time.Time, reading pg.Reading) (pg.ReadRequest, int) {
	request := b.Request(now)
	return request, b.Absorb(now, reading)
}

func all(status pg.Status, a *board.Assignment) (report messages.Report) {
	for _, id := range a.Job.IDs {
		report.Results = append(report.Results, pg.Result{ID: id, Status: status})
	}
	return report
}

// drain finishes every job at once, and returns the ids of each.
func drain(b *board.Board) (jobs [][]int64) {
	for a := b.Take(t0, 1); a != nil; a = b.Take(t0, 1) {
		jobs = append(jobs, a.Job.IDs)
		b.Finish(t0.Add(time.Millisecond), a, all(pg.OK, a))
	}
	return jobs
}

func TestRunOrderThenPriorityThenTurns(t *testing.T) {
	first, urgent, a, c := channel(1), channel(2), channel(3), channel(4)
	first.RunOrder, first.Priority, urgent.Priority = 0, -5, 5
	a.ActionType, c.ActionType = "notify", "notify"
	b := newBoard()
	reading := pg.Reading{Found: []pg.Found{found(a, 31, 32), found(c, 41, 42), found(urgent, 21), found(first, 11)}}
	read(b, t0, reading)
	read(b, t0, reading)

	ids := slices.Concat(drain(b)...)
	require.Equal(t, []int64{11, 21}, ids[:2])
	require.Contains(t, [][]int64{{31, 41, 32, 42}, {41, 31, 42, 32}}, ids[2:])
}

func TestAnEventIsQueuedOnceUntilItsJobEnds(t *testing.T) {
	b, reading := newBoard(), pg.Reading{Found: []pg.Found{found(channel(1), 1)}}
	read(b, t0, reading)
	a := b.Take(t0, 1)
	_, added := read(b, t0, reading)
	require.Zero(t, added)

	b.Finish(t0, a, all(pg.Skipped, a))
	require.Nil(t, b.Take(t0, 1))
	_, added = read(b, t0, reading)
	require.Zero(t, added, "found again, so no arrival")
	require.Equal(t, []int64{1}, b.Take(t0, 1).Job.IDs)
}

func TestASuspectRunsAlone(t *testing.T) {
	c := channel(1)
	c.BatchSize = 10
	b := newBoard()
	read(b, t0, pg.Reading{Found: []pg.Found{found(c, 1, 2, 3, 4, 5)}, Suspects: []int64{3}})
	require.Equal(t, [][]int64{{1, 2}, {3}, {4, 5}}, drain(b))
}

func TestAFailedBatchRunsSinglyAndThenBatchingResumes(t *testing.T) {
	c := channel(1)
	c.BatchSize = 2
	b := newBoard()
	read(b, t0, pg.Reading{Found: []pg.Found{found(c, 1, 2, 3, 4)}})
	b.Finish(t0, b.Take(t0, 1), messages.Report{Split: true})

	for _, want := range []messages.Job{{IDs: []int64{1}}, {IDs: []int64{2}}, {IDs: []int64{3, 4}, Batch: true}} {
		a := b.Take(t0, 1)
		require.Equal(t, want.IDs, a.Job.IDs)
		require.Equal(t, want.Batch, a.Job.Batch)
		b.Finish(t0.Add(time.Second), a, all(pg.OK, a))
	}
}

func TestUntriedEventsWaitOutAHoldAndKeepTheirPlace(t *testing.T) {
	b := newBoard()
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), 1, 2)}})
	b.Finish(t0, b.Take(t0, 1), messages.Report{Hold: time.Second})

	require.Nil(t, b.Take(t0, 1))
	require.Equal(t, t0.Add(time.Second), b.HoldEnds(t0, t0.Add(time.Hour)))
	require.Equal(t, []int64{1}, b.Take(t0.Add(time.Second), 1).Job.IDs)
}

func TestTheFloorStaysBelowAnOpenProducer(t *testing.T) {
	b, producer := newBoard(), t0.Add(-time.Minute)
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), 7)}, Horizon: producer})
	later := t0.Add(time.Minute)
	request, _ := read(b, later, pg.Reading{Found: []pg.Found{found(channel(1), 7)}, Horizon: later})
	require.Equal(t, pg.Position{Place: producer}, request.Windows[0].After)

	// The producer has gone, so the first pending event is the floor.
	request = b.Request(later.Add(time.Minute))
	require.Equal(t, pg.Position{Place: t0, FirstID: 6}, request.Windows[0].After)
}

func TestASurveyLowersAFloorThatTheClockHasPassed(t *testing.T) {
	b, stray := newBoard(), t0.Add(-time.Hour)
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), 7)}, Horizon: t0})
	read(b, t0, pg.Reading{Heads: []pg.Head{{Key: 1, Place: stray}}, SurveyCost: time.Millisecond})

	require.False(t, b.ReadDue().After(t0))
	require.Equal(t, pg.Position{Place: stray}, b.Request(t0).Windows[0].After)
}

func TestAHintIsTakenOnlyWhileTheSettingsAreKnown(t *testing.T) {
	b := newBoard()
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), 1)}, Rest: pg.Asleep})
	drain(b)
	b.Offer(pg.Hint{ChannelKey: 1, ID: 2})
	require.Equal(t, [][]int64{{2}}, drain(b))

	b.Unsettle()
	b.Offer(pg.Hint{ChannelKey: 1, ID: 3})
	require.Empty(t, drain(b))
}

func TestABurstOfWakeUpsKeepsTheProcessorAwakeForAWhile(t *testing.T) {
	var pace board.Pace
	pace.Wake(t0)
	require.True(t, pace.Begin(t0))
	for range 100 {
		pace.Wake(t0)
	}
	require.False(t, pace.Begin(t0))
	require.True(t, pace.Begin(t0.Add(time.Second)))

	pace.Swamped(t0.Add(time.Second))
	require.False(t, pace.Begin(t0.Add(time.Second)), "one event is enough if no worker is free")
	require.True(t, pace.Begin(t0.Add(2*time.Second)))
}

func TestJobsGrowLongerOnlyBeyondAChannelsFourthWorker(t *testing.T) {
	b := board.New(board.Config{Workers: 9, Budget: 40 * time.Millisecond, Delivers: func(string) bool { return false }})
	ids := make([]int64, 1000)
	for i := range ids {
		ids[i] = int64(i + 1)
	}
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), ids...)}})
	read(b, t0, pg.Reading{Found: []pg.Found{found(channel(1), ids...)}})
	first := b.Take(t0, 1)
	b.Finish(t0.Add(2*time.Millisecond), first, all(pg.OK, first))

	var sizes []int
	for range 9 {
		job := b.Take(t0, 1).Job
		require.Equal(t, time.Duration(len(job.IDs))*2*time.Millisecond, job.Budget)
		sizes = append(sizes, len(job.IDs))
	}
	require.Equal(t, []int{20, 20, 20, 20, 25, 30, 35, 40, 45}, sizes)
}
