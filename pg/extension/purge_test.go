package extension_test

import "testing"

func TestPurgeLeavesWhatIsPendingOrRecent(t *testing.T) {
	r := newRig(t)
	r.process(r.notify(`'c', 'done'`), "ok")
	r.process(r.notify(`'c', 'raise 22012'`), "error")
	r.notify(`'c', 'overdue', '2001-01-01', '2001-01-02'`)
	r.processIn(r.begin(), r.notify(`'c', 'running'`), "ok")
	r.want(`SELECT pgrelay.purge('1 day'), pgrelay.purge('100 years'), pgrelay.purge('0')`, "0|0|4")
	r.want(`SELECT payload FROM pgrelay.queue ORDER BY id`, "overdue", "running")
	r.want(`TABLE pgrelay.log`)
	r.refuses("22004", "NULL", `pgrelay.purge(NULL)`)
	r.refuses("22023", "to 100 years", `pgrelay.purge('-1 day')`)
}

func TestPurgedParentLeavesItsRetryAnOrphan(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1)`)
	r.exhaust(r.notify(`'c', 'raise 40001'`), 1)
	r.do(`UPDATE pgrelay.queue SET dispatched_at = now() + interval '1 day' WHERE retry_count = 1; SELECT pgrelay.purge('0')`)
	r.want(`SELECT retry_count, parent_id FROM pgrelay.queue`, "1|")
}

func TestPurgeLeavesAPendingRetryRunnable(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.update('c', max_retries := 1)`)
	id := r.notify(`'c', 'raise 40001'`)
	r.process(id, "retry_scheduled")
	retry := r.hasten(r.retryOf(id))
	r.do(`SELECT pgrelay.purge('0'), pgrelay.update('c', 'SELECT 1')`)
	r.process(retry, "ok")
}
