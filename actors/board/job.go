package board

import (
	"slices"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

const (
	maxJob = 128
	// maxGroups bounds the advisory locks that one batch takes.
	maxGroups = 64
	minFollow = 4
	// briefJobs is how many workers a lane can have before its jobs grow longer.
	briefJobs = 4
)

// Assignment is a job, and what the board needs to take its report.
type Assignment struct {
	Job   messages.Job
	Since time.Time
	board *Board
	lane  *lane
	runs  []run // nil once they have been offered to other workers
	// horizon is from before the worker reads what comes next, as a floor needs it to be.
	horizon   pg.Position
	delivered bool
	owing     time.Duration // its part of the lane's
}

// Take returns the next job for one of idle free workers, or nil.
func (b *Board) Take(now time.Time, idle int) *Assignment {
	l := b.next(now)
	if l == nil {
		return nil
	}
	size, batch := b.jobSize(l)
	share := len(l.queue)
	l.runSize = size
	if !batch {
		share = (share + idle - 1) / idle
	}
	if l.grouped() {
		share = min(share, maxGroups)
	}
	a := &Assignment{
		Job: messages.Job{Channel: l.Channel, Floor: l.queue[0].floor, Budget: b.budget(l)}, Since: now,
		board: b, lane: l, horizon: b.feed.horizonOf(l.Key), delivered: b.config.Delivers(l.ActionType),
	}
	for job := &a.Job; len(a.runs) < share && len(job.IDs) < size; {
		ids := l.queue[0].ids
		ids = ids[:min(len(ids), size-len(job.IDs))]
		// A suspect runs alone.
		if i := slices.IndexFunc(ids, b.suspect); i == 0 && len(job.IDs) > 0 {
			break
		} else if i >= 0 {
			ids, share = ids[:max(i, 1)], 0
		}
		r := l.pop()
		a.runs, job.IDs, job.Floor = append(a.runs, r), append(job.IDs, ids...), lower(job.Floor, r.floor)
		if l.Ordered() || l.keyed(r) && !slices.Contains(job.Groups, r.group) {
			job.Groups = append(job.Groups, r.group)
		}
	}
	a.Job.Batch = batch && len(a.Job.IDs) > 1
	a.Job.Follow = max(minFollow, max(2*size, l.BatchSize)/len(a.runs))
	if l.MaxPerKey > 0 {
		// What other workers have in hand comes first, and must be passed.
		a.Job.Follow = l.active*size + min(l.MaxPerKey, b.config.Workers) + min(2*size, maxQueued/max(1, len(l.keys))+1)
	}
	b.begin(now, a)
	return a
}

func (b *Board) jobSize(l *lane) (size int, batch bool) {
	delivered := b.config.Delivers(l.ActionType)
	switch {
	case l.alone > 0:
		return 1, false
	// A failed send must hold back the rest of its group, and a key's sends count singly, so those go one by one.
	case l.BatchSize > 1 && l.unbatched <= 0 && (!delivered || !l.grouped()):
		return l.BatchSize, true
	case !delivered && l.skipping:
		return maxJob, false
	case delivered, l.perEvent == 0:
		return 1, false
	}
	return int(min(max(b.budget(l)/l.perEvent, 1), maxJob)), false
}

// budget is how long the lane's next job should last. Handing out a job costs more than a small event, so many workers
// get longer ones. One of them still comes free as often.
func (b *Board) budget(l *lane) time.Duration {
	return b.config.Budget * time.Duration(max(l.active+1, briefJobs)) / briefJobs
}

// Divisible reports whether the job has events that another worker could run meanwhile.
func (a *Assignment) Divisible() bool { return len(a.runs) > 1 && !a.Job.Batch }

// Reoffer gives a job's events to whoever is free. Those already done or running will be skipped.
func (a *Assignment) Reoffer() {
	a.lane.forget(a.runs)
	if a.lane.sameShape(a.Job.Channel) {
		a.lane.putBack(a.runs)
	} else {
		a.lane.missed = true
	}
	a.runs = nil
	a.board.file(a.board.now, a.lane)
}

// Abandon takes back a job that will not be reported on.
func (a *Assignment) Abandon() {
	a.board.end(a.board.now, a)
	a.Reoffer()
}

// Finish takes in a job's report.
func (b *Board) Finish(now time.Time, a *Assignment, report messages.Report) {
	l := a.lane
	b.now = now
	b.end(now, a)
	defer b.file(now, l)
	l.forget(a.runs)
	if report.Split && a.Job.Batch {
		l.unbatched = len(a.Job.IDs)
	} else if report.Split {
		l.alone = len(a.Job.IDs)
	}

	statuses := make(map[int64]pg.Status, len(report.Results))
	closed, skipped := 0, false
	for _, r := range report.Results {
		if statuses[r.ID] = r.Status; r.Status.Closed() {
			closed++
		} else if r.Status == pg.Skipped {
			l.refuse(r.ID)
			skipped = true
		}
	}
	if l.skipping = skipped && closed == 0; skipped {
		l.wasted++
		// One job can skip hundreds of events, and each dozen costs about as much as another job.
		l.retryAt = now.Add(b.patience(l.stalls, max(l.wasted, len(l.refused)/12)))
	}
	b.hold(now, a, report.Hold, closed)
	if !a.Job.Batch {
		l.unbatched, l.alone = max(l.unbatched-len(statuses), 0), max(l.alone-len(statuses), 0)
	}
	if closed > 0 && !a.Job.Batch {
		sample := max(now.Sub(a.Since)/time.Duration(closed), 1)
		if l.perEvent == 0 {
			l.perEvent = sample
		}
		l.perEvent = (l.perEvent + sample) / 2
	}
	if !l.sameShape(a.Job.Channel) || l.Paused {
		l.missed = !l.Paused
		return
	}

	contested := false
	untried := slices.DeleteFunc(a.runs, func(r run) bool {
		if l.keyed(r) {
			l.restock(r, statuses)
			return true
		}
		status := statuses[r.ids[0]]
		contested = contested || status == pg.Skipped
		return status == pg.Skipped || status != "" && status.Closed()
	})
	if contested {
		// Another Processor is probably working through the same events. By their next turn it will have finished.
		for _, r := range untried {
			l.add(r)
		}
	} else {
		l.putBack(untried)
	}
	for _, next := range report.Next {
		// A head that was just refused is in other hands. A sweep will come back to it.
		if l.MaxPerKey == 0 && statuses[next.IDs[0]] != pg.Skipped || l.MaxPerKey > 0 && closed > 0 {
			l.arrive(run{group: next.Group, ids: next.IDs, floor: lower(next.Start, a.horizon), followed: true})
		}
	}
	// While a group was with the worker, reads passed over whatever joined it.
	for _, group := range a.Job.Groups {
		l.deal(group, true)
		l.missed = l.missed || l.known[group] == 0 && closed > 0
	}
}

// hold leaves a lane alone for as long as a worker asks, or longer if that has happened again and again.
func (b *Board) hold(now time.Time, a *Assignment, asked time.Duration, closed int) {
	l := a.lane
	if l.fruitless++; asked == 0 || closed > 0 {
		l.fruitless = 0
	}
	if asked == 0 {
		return
	}
	// The news of a raised limit ends a hold, where there is any.
	if b.feed.blind() || !l.changedAt.Before(a.Since) {
		asked = min(asked, time.Second)
	}
	l.holdUntil = now.Add(max(asked, b.patience(l.fruitless, 1)))
}

func (b *Board) suspect(id int64) bool { return slices.Contains(b.suspects, id) }
