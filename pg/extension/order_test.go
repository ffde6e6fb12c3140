package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

// inOrderedModes runs test on a channel of each ordered mode. Events with one p_key are a group in both.
func inOrderedModes(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for _, mode := range []string{"channel", "channel_payload"} {
		t.Run(mode, func(t *testing.T) {
			test(t, newRig(t, `SELECT pgrelay.update('c', max_retries := 1, p_concurrency_mode := '`+mode+`'),
				pgrelay.configure('c', p_retry_delays := '{1 hour}')`))
		})
	}
}

func TestWhichEventsMayOverlap(t *testing.T) {
	t.Parallel()
	// Beside a running "a": another "a", an "A", and a "b" whose key is "a".
	for mode, outcomes := range map[string][]string{
		"concurrent":      {"ok", "ok", "ok"},
		"channel":         {"skipped", "skipped", "skipped"},
		"channel_payload": {"skipped", "ok", "skipped"},
	} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t, `SELECT pgrelay.update('c', p_concurrency_mode := '`+mode+`'), pgrelay.register('d', 'SELECT 1', p_concurrency_mode := '`+mode+`')`)
			worker := r.begin()
			r.processIn(worker, r.notify(`'c', 'a'`), "ok")
			for i, arguments := range []string{`'C', 'a'`, `'c', 'A'`, `'c', 'b', p_key := 'a'`} {
				r.process(r.notify(arguments), outcomes[i])
			}
			r.process(r.notify(`'d', 'a'`), "ok")
			r.candidates()
			worker.Exec(t, "COMMIT")
			r.drain()
			r.want(`SELECT status, count(*) FROM pgrelay.log GROUP BY 1`, "ok|5")
		})
	}
}

func TestLateCommitWaitsForTheRunningEvent(t *testing.T) {
	inOrderedModes(t, func(t *testing.T, r *rig) {
		producer, worker := r.begin(), r.begin()
		a := r.notifyIn(producer, `'c', 'A', p_key := 'k'`)
		b, c := r.notify(`'c', 'B', p_key := 'k'`), r.notify(`'c', 'C', p_key := 'k'`)
		r.processIn(worker, b, "ok")
		producer.Exec(t, "COMMIT")
		r.process(a, "skipped")
		worker.Exec(t, "COMMIT")
		r.process(c, "skipped")
		r.drain()
		r.ran("B", "A", "C")
	})
}

func TestOrderIsThatOfTheCallsNotOfTheTransactions(t *testing.T) {
	inOrderedModes(t, func(t *testing.T, r *rig) {
		older := r.begin()
		r.notify(`'c', 'A', p_key := 'k'`)
		r.notifyIn(older, `'c', 'B', p_key := 'k'`)
		r.notify(`'c', 'C', '2001-01-01', p_key := 'k'`)
		older.Exec(t, "COMMIT")
		r.drain()
		r.ran("A", "B", "C")
	})
}

func TestRetryHoldsItsGroup(t *testing.T) {
	inOrderedModes(t, func(_ *testing.T, r *rig) {
		a, b := r.notify(`'c', 'raise 40P01', p_key := 'k'`), r.notify(`'c', 'B', p_key := 'k'`)
		r.process(a, "retry_scheduled")
		r.candidates()
		r.process(b, "skipped")
		retry := r.hasten(r.retryOf(a))
		r.candidates(retry)
		r.process(b, "skipped")
		r.process(retry, "error")
		r.process(b, "ok")
	})
}

func TestDeferredEventHoldsNothingAndJoinsWhenDue(t *testing.T) {
	inOrderedModes(t, func(_ *testing.T, r *rig) {
		deferred := r.notify(`'c', 'deferred', now() + '1 day', p_key := 'k'`)
		r.process(r.notify(`'c', 'A', p_key := 'k'`), "ok")
		r.process(deferred, "skipped")
		r.notify(`'c', 'B', p_key := 'k'`)
		r.hasten(deferred)
		r.notify(`'c', 'C', p_key := 'k'`)
		r.drain()
		r.ran("A", "B", "deferred", "C")
	})
}

func TestRacingWorkersKeepOneStatementsOrder(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', p_concurrency_mode := 'channel')`,
		`SELECT pgrelay.notify_many('c', ARRAY(SELECT generate_series(1, 100)::text))`,
		`SELECT pgrelay.notify('c', i::text) FROM generate_series(101, 200) i`)
	var workers []<-chan error
	for range 3 {
		workers = append(workers, r.Connect(t, pgtest.Relay).Go(`DO $$
			DECLARE v_id bigint;
			BEGIN
			    WHILE pgrelay.queue_has_work() LOOP
			        v_id := (SELECT id FROM pgrelay.queue_pending_ids());
			        COMMIT;
			        PERFORM pgrelay.process_one(v_id);
			        COMMIT;
			        PERFORM pg_sleep(0.005) WHERE v_id IS NULL;
			    END LOOP;
			END $$`))
	}
	for _, done := range workers {
		require.NoError(t, <-done)
	}
	assert.Equal(t, r.Lines(t, `SELECT generate_series(1, 200)`), r.Lines(t, `SELECT payload FROM effects ORDER BY n`))
}
