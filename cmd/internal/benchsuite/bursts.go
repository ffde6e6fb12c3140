package main

import (
	"time"

	"pg_relay/pg/pgtest"
)

var (
	timeEach = metric{name: "each", unit: " µs", lowerWins: true}
	timeAll  = metric{name: "all", unit: " s", lowerWins: true}

	manySchedules = schedulesTrial("10,000 schedules", 10_000)
	fewSchedules  = schedulesTrial("100 schedules", 100)
	manyMerges    = deduplicationTrial("20,000 calls", 20_000)
	fewMerges     = deduplicationTrial("2,000 calls", 2_000)
)

var burstsMeasure = measure{"bursts", []row{
	{"Time per tick with 10,000 schedules due together, against 100", figure{manySchedules, timeEach}, []figure{{fewSchedules, timeEach}}, 1.5, 0},
	{"From falling due until all 10,000 are queued", figure{manySchedules, timeAll}, nil, 5, 0},
	{"Time per call with 20,000 deduplicating calls on one key in one statement, against 2,000",
		figure{manyMerges, timeEach}, []figure{{fewMerges, timeEach}}, 1.5, 0},
}}

// schedulesTrial brings yearly schedules forward. Their channel is paused, so that only the firing is timed.
func schedulesTrial(name string, schedules int) *trial {
	yearly := &fixture{base: emptyQueue, build: func(s *suite, t pgtest.T, db *pgtest.DB) {
		db.Exec(t, "SELECT pgrelay.pause_channel('bench')")
		forChannels(t, db, s.count(schedules), "pgrelay.schedule(channel, '0 0 1 1 *', 'bench', i::text)")
	}}
	return &trial{name: name, run: func(s *suite, t pgtest.T) readings {
		db := s.open(t, yearly)
		db.Exec(t, "UPDATE pgrelay.schedules SET first_run_at = now() + interval '1 second'; ANALYZE")
		p := s.start(t, db, fewWorkers)
		s.awaitRows(t, db, "pgrelay.queue", s.count(schedules))
		p.stop(t)
		type ticks struct {
			Events, Distinct int
			Late             float64
		}
		got := pgtest.Rows[ticks](t, db, `
			SELECT count(*), count(DISTINCT payload), extract(epoch FROM max(queued_at) - (SELECT min(first_run_at) FROM pgrelay.schedules))::float8
			FROM pgrelay.queue`)[0]
		if got.Events != s.count(schedules) || got.Distinct != got.Events {
			t.Fatalf("the schedules did not each fire once: %+v", got)
		}
		owner := db.Connect(t, pgtest.Owner)
		timePasses(t, owner) // warms the session
		took := timePasses(t, owner)
		if events := pgtest.Value[int](t, db, "SELECT count(*) FROM pgrelay.queue"); events != 3*got.Events {
			t.Fatalf("three ticks of %d schedules queued %d events", got.Events, events)
		}
		return readings{timeEach: 1e6 * took.Seconds() / float64(got.Events), timeAll: got.Late}
	}}
}

// timePasses makes every schedule due, and times whole passes until none is. The times of the queued events would
// leave out what a pass does before its first tick and after its last, and so flatter schedules that fit in one.
func timePasses(t pgtest.T, owner *pgtest.Session) time.Duration {
	owner.Exec(t, "UPDATE pgrelay.schedule_progress SET next_run_at = now()")
	began := time.Now()
	for more := true; more; {
		more = pgtest.Value[bool](t, owner, "SELECT pgrelay._relay_fire_schedules('single') <= now()")
	}
	return time.Since(began)
}

func deduplicationTrial(name string, calls int) *trial {
	return &trial{name: name, run: func(s *suite, t pgtest.T) readings {
		const merge = "SELECT count(pgrelay.notify('bench', n::text, p_deduplicate => true, p_key => $1)) FROM generate_series(1, $2::int) n"
		db := s.open(t, emptyQueue)
		db.Exec(t, merge, "warm-up", warmUpEvents)
		began := time.Now()
		db.Exec(t, merge, "key", s.count(calls))
		took := time.Since(began)
		if left := pgtest.Column[int](t, db, "SELECT payload::int FROM pgrelay.queue WHERE event_key = 'key'"); len(left) != 1 || left[0] != s.count(calls) {
			t.Fatalf("the calls left %d events, and not just the last payload", len(left))
		}
		return readings{timeEach: 1e6 * took.Seconds() / float64(s.count(calls))}
	}}
}
