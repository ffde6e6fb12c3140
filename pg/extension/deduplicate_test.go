package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

const deduplicatedX = `'c', 'x', p_deduplicate := true`

func TestWhatCountsAsATwin(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('d', 'SELECT 1')`)
	for _, c := range []struct {
		waiting, added string
		twin           bool
	}{
		{`'c', 'x'`, `' C', 'x'`, true},
		{`'c', NULL`, `'c', NULL`, true},
		{`'c', NULL`, `'c', ''`, false},
		{`'c', 'x'`, `'c', 'X'`, false},
		{`'c', 'x'`, `'d', 'x'`, false},
		{`'c', 'x', p_key := 'k'`, `'c', 'y', p_key := 'k'`, true},
		{`'c', 'x', p_key := 'k'`, `'c', 'x', p_key := 'l'`, false},
		{`'c', 'x', p_key := 'k'`, `'c', 'x'`, false},
		{`'c', 'x', '2001-01-01'`, `'c', 'x', '2002-01-01'`, true},
		{`'c', 'x', '2100-01-01'`, `'c', 'x', '2100-01-01'`, true},
		{`'c', 'x', '2100-01-01'`, `'c', 'x', '2100-01-02'`, false},
		{`'c', 'x', '2100-01-01'`, `'c', 'x'`, false},
		{`'c', 'x'`, `'c', 'x', '2100-01-01'`, false},
		{`'c', 'x', p_expire_at := '2001-01-01'`, `'c', 'x'`, false},
	} {
		r.do(`DELETE FROM pgrelay.queue`)
		assert.Equal(t, c.twin, r.notify(c.waiting) == r.notify(c.added+", p_deduplicate := true"), "%s, then %s", c.waiting, c.added)
	}

	r.do(`DELETE FROM pgrelay.queue`)
	done := r.notify(deduplicatedX)
	r.process(done, "ok")
	foreign := r.notify(deduplicatedX)
	r.do(`UPDATE pgrelay.queue SET owner_node = 7 WHERE id = $1`, foreign)
	assert.IsIncreasing(t, []int64{done, foreign, r.notify(deduplicatedX), r.notify(`'c', 'x'`)})
}

func TestTwinTakesTheNewerPayloadAndTheLaterExpiry(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ payload, expiry, want string }{
		{"a", "'2100-01-02'", "a|2100-01-02"},
		{"b", "'2100-01-01'", "b|2100-01-02"},
		{"b", "'2100-01-03'", "b|2100-01-03"},
		{"b", "NULL", "b|"},
		{"c", "'2100-01-04'", "c|"},
	} {
		r.notify(`'c', '` + c.payload + `', now(), ` + c.expiry + `, true, 'key'`)
		r.want(`SELECT payload, expire_at::date FROM pgrelay.queue`, c.want)
	}
}

func TestTwinWaitsForTheProducersCommit(t *testing.T) {
	r := newRig(t, `CREATE TABLE price AS SELECT 'old' AS v; GRANT ALL ON price TO pgrelay; SELECT pgrelay.update('c', 'SELECT act(v) FROM price')`)
	twin := r.notify(`'c', 'x'`)
	producer := r.begin()
	producer.Exec(t, `UPDATE price SET v = 'new'`)
	assert.Equal(t, twin, r.notifyIn(producer, deduplicatedX))
	r.process(twin, "skipped")
	producer.Exec(t, "COMMIT")
	r.drain()
	r.ran("new")
}

func TestRunningTwinGetsASuccessor(t *testing.T) {
	r := newRig(t)
	twin, worker := r.notify(`'c', 'x'`), r.begin()
	r.processIn(worker, twin, "ok")
	successor := r.notify(deduplicatedX)
	assert.NotEqual(t, twin, successor)
	assert.Equal(t, successor, r.notify(deduplicatedX))
	worker.Exec(t, "COMMIT")
	r.drain()
	r.ran("x", "x")
}

func TestARunFollowsWhenTheFirstProducerRollsBack(t *testing.T) {
	r := newRig(t)
	first := r.begin()
	assert.NotEqual(t, r.notifyIn(first, deduplicatedX), r.notify(deduplicatedX))
	first.Exec(t, "ROLLBACK")
	r.drain()
	r.ran("x")
}

func TestProducersDoNotWaitForAHeldTwin(t *testing.T) {
	r := newRig(t)
	twin, holder := r.notify(`'c', 'x'`), r.begin()
	assert.Equal(t, twin, r.notifyIn(holder, deduplicatedX))
	assert.Equal(t, twin, r.notifyIn(holder, deduplicatedX))
	assert.NotEqual(t, twin, r.notify(deduplicatedX))
}

func TestStricterLevelsJustInsert(t *testing.T) {
	r := newRig(t)
	for _, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
		twin, producer := r.notify(`'c', 'x'`), r.begin()
		producer.Exec(t, "SET TRANSACTION ISOLATION LEVEL "+level+"; SELECT 1")
		r.process(twin, "ok")
		id := r.notifyIn(producer, deduplicatedX)
		producer.Exec(t, "COMMIT")
		r.process(id, "ok")
	}
}

func TestActionIsNotItsOwnTwin(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', $$SELECT pgrelay.notify('c', $1, p_deduplicate := true) FROM generate_series(1, 2)$$)`)
	r.process(r.notify(`'c', 'x'`), "ok")
	r.want(`SELECT payload FROM pgrelay.waiting()`, "x")
}

func TestRetryThatIsNotDueIsNoTwin(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1, p_concurrency_mode := 'channel'), pgrelay.configure('c', p_retry_delays := '{1 h}')`)
	id := r.notify(`'c', 'raise 40001'`)
	r.process(id, "retry_scheduled")
	assert.NotEqual(t, r.retryOf(id), r.notify(`'c', 'raise 40001', p_deduplicate := true`))
}

// The worker only ever looks while a producer's transaction is open.
func TestProducersCannotStarveTheTwin(t *testing.T) {
	t.Parallel()
	for name, look := range map[string]string{
		"by id":         `SELECT outcome FROM pgrelay.process_one($1)`,
		"by candidates": `SELECT outcome FROM pgrelay.queue_pending_ids() p, pgrelay.process_one(p.id) WHERE p.id = $1`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			twin, producer := r.notify(`'c', 'x'`), r.Connect(t, pgtest.Relay)
			var outcomes []string
			for range 4 {
				producer.Exec(t, "BEGIN")
				r.notifyIn(producer, deduplicatedX)
				outcomes = append(outcomes, r.worker.Lines(t, look, twin)...)
				producer.Exec(t, "COMMIT")
			}
			assert.Contains(t, outcomes, "ok")
			assert.NotEmpty(t, r.Lines(t, `SELECT id FROM pgrelay.waiting()`), "the last producer is still owed a run")
		})
	}
}

func TestProducersThatRollBackCannotStarveTheTwin(t *testing.T) {
	r := newRig(t)
	twin, producer := r.notify(`'c', 'x'`), r.Connect(t, pgtest.Relay)
	for range 4 {
		producer.Exec(t, "BEGIN")
		r.notifyIn(producer, deduplicatedX)
		r.worker.Exec(t, `SELECT pgrelay.process_one($1)`, twin)
		producer.Exec(t, "ROLLBACK")
	}
	r.ran("x")
}
