package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func TestIDsRiseWhateverTheClockSays(t *testing.T) {
	r := newRig(t)
	const burst = `SELECT pgrelay.notify('c') FROM generate_series(1, 2000)`
	ids := pgtest.Column[int64](t, r, burst)
	r.want(`SELECT min(id) >> 10 > pgrelay._ticks_at(min(queued_at) - interval '1 hour') FROM pgrelay.queue`, "t")

	// As after the clock has stepped back by a day.
	r.do(`SELECT setval('pgrelay.event_ticks', pgrelay._ticks_at(now() + interval '1 day'))`)
	ids = append(ids, pgtest.Column[int64](t, r, burst)...)
	assert.IsIncreasing(t, ids)
	r.want(`SELECT count(*) FROM pgrelay.queue WHERE id >> 10 > pgrelay._ticks_at(now() + interval '23 hours')`, "2000")
}

func TestIDsAreUniqueWhileSessionsRaceToCatchUpWithTheClock(t *testing.T) {
	r := newRig(t)
	var sessions []*pgtest.Session
	for range 6 {
		sessions = append(sessions, r.Connect(t, pgtest.Relay))
	}
	for range 10 {
		// As after a quiet spell, with earlier ids out of the way.
		r.do(`TRUNCATE pgrelay.queue; SELECT setval('pgrelay.event_ticks', 1)`)
		var results []<-chan error
		for _, s := range sessions {
			results = append(results, s.Go(`SELECT pgrelay.notify('c', pg_backend_pid()::text, p_key := i::text) FROM generate_series(1, 100) i`))
		}
		for _, done := range results {
			require.NoError(t, <-done)
		}
		r.want(`SELECT count(DISTINCT id), bool_and(rises) FROM (
			SELECT id, id > lag(id) OVER (PARTITION BY payload ORDER BY event_key::int) AS rises FROM pgrelay.queue) q`, "600|t")
	}
}
