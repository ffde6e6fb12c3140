package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestConfigureSetsKeepsAndResets(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('Alerts', 'SELECT 1')`)
	const settings = `SELECT batch_size, timeout, priority, max_workers, rate_limit, rate_period, retry_delays, retry_on, on_failure FROM pgrelay.get('c')`
	const defaults = "1||0|||00:00:01|||"
	r.want(settings, defaults)
	r.do(`SELECT pgrelay.configure('c', 50, '2 s', -3, 4, 10, '1 min', '{1 s,1 h}', ARRAY[' 55p03', '08'], ' alerts')`)
	r.do(`SELECT pgrelay.configure('c')`)
	r.want(settings, "50|00:00:02|-3|4|10|00:01:00|{00:00:01,01:00:00}|{55P03,08}|Alerts")
	r.do(`SELECT pgrelay.configure('c', p_priority := 5, p_reset := ARRAY[' Timeout', 'p_retry_on'])`)
	r.want(settings, "50||5|4|10|00:01:00|{00:00:01,01:00:00}||Alerts")
	r.do(`SELECT pgrelay.configure('c', p_reset := '{batch_size,priority,max_workers,rate_limit,rate_period,retry_delays,on_failure}')`)
	r.want(settings, defaults)
}

func TestConfigureNamesTheAllowedRange(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ setting, below, low, high, above, allowed string }{
		{"p_batch_size", "0", "1", "1000", "1001", "1 to 1000"},
		{"p_timeout", "0", "1 ms", "7 days", "8 days", "00:00:00.001 to 7 days"},
		{"p_priority", "-1001", "-1000", "1000", "1001", "-1000 to 1000"},
		{"p_max_workers", "0", "1", "576", "577", "1 to 576"},
		{"p_rate_limit", "0", "1", "1000000", "1000001", "1 to 1000000"},
		{"p_rate_period", "9 ms", "10 ms", "31 days", "32 days", "00:00:00.01 to 31 days"},
		{"p_retry_delays", "{1 s,-1 s}", "{0}", "{30 days}", "{31 days}", "00:00:00 to 30 days"},
	} {
		call := func(value string) string { return "pgrelay.configure('c', " + c.setting + " := '" + value + "')" }
		r.do("SELECT " + call(c.low) + ", " + call(c.high))
		r.refuses("22023", c.allowed, call(c.below))
		r.refuses("22023", c.allowed, call(c.above))
	}
	r.refuses("22023", "1 to 99", `pgrelay.configure('c', p_retry_delays := '{}')`)
	r.refuses("22004", "NULL", `pgrelay.configure('c', p_retry_delays := '{1 s,NULL}')`)
	r.refuses("22023", `"deadlock"`, `pgrelay.configure('c', p_retry_on := '{deadlock}')`)
	r.refuses("22023", "NULL", `pgrelay.configure('c', p_retry_on := '{NULL}')`)
	r.refuses("22023", "batch_size, timeout", `pgrelay.configure('c', p_reset := '{speed}')`)
}

func TestOnFailureCannotLoop(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('d', 'SELECT 1'), pgrelay.register('e', 'SELECT 1'), pgrelay.configure('c', p_on_failure := 'd')`)
	r.refuses("42704", "not registered", `pgrelay.configure('c', p_on_failure := 'nope')`)
	r.refuses("42939", "built in", `pgrelay.configure('c', p_on_failure := 'pg_relay.health')`)
	r.refuses("22023", "loop", `pgrelay.configure('c', p_on_failure := 'C')`)
	r.do(`SELECT pgrelay.unregister('d'), pgrelay.register('D', 'SELECT 1')`)
	r.refuses("22023", "loop", `pgrelay.configure('d', p_on_failure := 'c')`)

	for level, code := range map[string]string{"READ COMMITTED": "22023", "REPEATABLE READ": "40001"} {
		r.do(`SELECT pgrelay.configure('d', p_reset := '{on_failure}')`)
		first, second := r.Connect(t, pgtest.Owner), r.Connect(t, pgtest.Owner)
		first.Exec(t, `BEGIN; SELECT pgrelay.configure('d', p_on_failure := 'e')`)
		second.Exec(t, "BEGIN ISOLATION LEVEL "+level)
		done := second.Go(`SELECT pgrelay.configure('e', p_on_failure := 'c')`)
		r.AwaitBlocked(t, second)
		first.Exec(t, "COMMIT")
		assert.Equal(t, code, pgtest.SQLState(<-done), level)
		second.Exec(t, "ROLLBACK")
	}
}

func TestPausedChannelTakesEventsAndHoldsThem(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.register('d', 'SELECT 1'), pgrelay.pause_channel(' C')`)
	held := r.notify(`'c', 'held'`)
	r.want(`SELECT pgrelay.queue_has_work()`, "f")
	other := r.notify(`'d'`)
	r.candidates(other)
	r.process(held, "skipped")
	r.do(`SELECT pgrelay.resume_channel('C')`)
	r.process(held, "ok")
}

func TestMaxWorkersCapsEventsInFlight(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.configure('c', p_max_workers := 2)`)
	first := r.begin()
	r.processIn(first, r.notify(`'c'`), "ok")
	r.processIn(r.begin(), r.notify(`'c'`), "ok")
	third := r.notify(`'c'`)
	r.process(third, "skipped")
	first.Exec(t, "COMMIT")
	r.process(third, "ok")
}
