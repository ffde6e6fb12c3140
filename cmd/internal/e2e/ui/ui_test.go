package ui

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

func TestDashboardIncident(t *testing.T) {
	t.Parallel()
	db := e2e.NewEffectsDB(t)
	db.Exec(t, `CREATE FUNCTION public.ship(p text) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN RAISE EXCEPTION 'warehouse is locked for %', p USING ERRCODE = '55P03'; END $$;
		SELECT pgrelay.register('orders', 'SELECT ship($1)', max_retries => 1), pgrelay.register('alerts', 'SELECT 1');
		SELECT pgrelay.configure('orders', p_retry_on => '{55P03}', p_retry_delays => '{0}', p_on_failure => 'alerts');
		SELECT pgrelay.register('report', 'WITH e AS (INSERT INTO effects (payload) VALUES ($1) RETURNING 1) SELECT pg_sleep(600) FROM e');
		SELECT pgrelay.schedule('nightly', '`+pgtest.FarCron+`', 'alerts', p_timezone => 'Europe/Berlin');
		SELECT pgrelay.notify('orders', 'order ' || i) FROM generate_series(1, 5) i`)
	operator := db.NewRole(t, "operator", "monitor", "user")
	e2e.Start(t, db, "--workers", "2")
	_, address := startUI(t, db.Env(operator))
	e2e.AwaitDrained(t, db)
	b := openBrowser(t, address)

	// The overview names the trouble, and the operator pauses the channel while producers carry on.
	b.sees(".findings", "Channel 'orders' had 5 failures")
	b.sees("#session", "Needs attention")
	b.click("button[data-channel=orders]", "Pause")
	b.sees("tr:has([data-channel=orders])", "paused")
	db.Exec(t, "SELECT pgrelay.notify('orders', 'order ' || i) FROM generate_series(6, 25) i")
	b.sees(".findings", "paused with 20 events waiting, the newest for")
	b.look("overview")

	// The history has the causes, and each failure its retry chain.
	b.click(".findings a", "See failures")
	b.sees("tbody", "55P03 warehouse is locked for order 5")
	assert.Equal(t, "5", b.count("tbody tr"))
	b.look("history")
	b.fill("input[name=q]", " ORDER 3")
	b.click("button", "Search")
	b.sees("tbody tr:only-child", "order 3")
	b.click("tbody a.mono", "")
	b.sees("pre", "order 3")
	b.sees("tbody tr:nth-child(1)", "retry scheduled")
	b.sees("tbody tr:nth-child(2)", "max retries exceeded")
	b.look("event")

	// With the action fixed, one failure is replayed by itself and the rest together, each once.
	db.Connect(t, operator).Exec(t, "SELECT pgrelay.update('orders', 'INSERT INTO effects (payload) VALUES ($1)')")
	b.click("header button", "Replay")
	b.click("dialog button", "Replay")
	b.sees("tbody tr:nth-child(3)", "waiting")
	b.click(".card-head a", "orders")
	b.sees("pre", "INSERT INTO effects")
	b.sees(".settings", "55P03")
	b.look("channel")
	for _, answer := range []string{"Queued 4 events again", "no failure left to replay"} {
		b.click("button", "Replay failures")
		b.click("dialog button", "Replay")
		b.sees("#toast", answer)
	}
	assert.Empty(t, e2e.Effects(t, db))

	// A runaway event is cancelled, but only once that is confirmed.
	db.Exec(t, "SELECT pgrelay.notify('report', 'runaway')")
	b.visit("Events")
	b.sees("#running tbody", "runaway")
	b.sees("#waiting", "25 events")
	b.look("events")
	b.click("#running button", "Cancel")
	b.look("confirm")
	b.click("dialog button", "Go back")
	b.visit("Schedules")
	b.sees("tbody", "Europe/Berlin")
	b.look("schedules")
	assert.Equal(t, []string{"runaway|0"}, db.Lines(t, "SELECT payload, (SELECT count(*) FROM pgrelay.cancel_requests) FROM pgrelay.running()"))
	b.visit("Events")
	b.click("#running button", "Cancel")
	b.click("dialog button", "Cancel the event")
	b.sees("#running", "Nothing is running")

	b.visit("Channels")
	b.click("button[data-channel=orders]", "Resume")
	e2e.AwaitDrained(t, db)
	b.visit("Processors")
	b.sees("tbody", "single")
	b.look("processors")
	b.sees("#session", "Healthy")
	assert.Equal(t, []string{"25|25|0"}, db.Lines(t, "SELECT count(*), count(DISTINCT payload), count(*) FILTER (WHERE payload = 'runaway') FROM effects"))
	assert.Equal(t, []string{"alerts|ok|5", "report|cancelled|1"},
		db.Lines(t, "SELECT channel, status, count(*) FROM pgrelay.log WHERE channel <> 'orders' GROUP BY 1, 2 ORDER BY 1"))

	// The whole fleet pauses, and a backlog is thrown away.
	b.visit("Overview")
	b.click("button", "Pause all")
	b.click("dialog button", "Pause all")
	b.sees(".findings", "Every channel is paused")
	db.Exec(t, "SELECT pgrelay.notify('report', 'later', now() + interval '1 day') FROM generate_series(1, 3)")
	b.click("tbody a", "report")
	b.click("button", "Cancel all")
	b.click("dialog button", "Cancel them all")
	b.sees("#toast", "Cancelled 3 events")
	b.visit("Overview")
	b.click("button", "Resume all")
	b.sees("#session", "Healthy")
}

func TestDashboardKeepsMarkupAsText(t *testing.T) {
	t.Parallel()
	const (
		name    = `<img src=x onerror="document.title='run'">&amp; #?/%'`
		payload = `</pre></td><script>document.title='run'</script><b id="bold">`
	)
	db := pgtest.New(t)
	db.Exec(t, "SELECT pgrelay.register($1, 'SELECT $1::integer -- ' || $2, p_notes => $2)", name, payload)
	db.Exec(t, "SELECT pgrelay.schedule($1, '"+pgtest.FarCron+"', $1)", name)
	id := pgtest.Value[string](t, db, "SELECT pgrelay.notify($1, $2)::text", name, payload)
	db.Exec(t, "SELECT pgrelay.process_one($1::text::bigint)", id)
	db.Exec(t, "SELECT pgrelay.notify($1, $2)", name, payload)
	_, address := startUI(t, db.Env(db.NewRole(t, "operator", "monitor", "user")))
	b := openBrowser(t, address)

	staysText := func(selector, text string) {
		t.Helper()
		b.sees(selector, text)
		assert.Equal(t, "0", b.count("body :is(script, b, img:not(.brand img))"))
		assert.Contains(t, b.eval("() => document.title"), "pg_relay")
	}
	staysText(".findings", payload)
	b.click("tbody a", name)
	staysText("h1", name)
	staysText("pre", payload)
	assert.Equal(t, "1", b.eval("() => document.querySelector('.tile a').innerText"), "the backlog")
	b.look("markup")
	b.click("header button", "Pause")
	staysText("#toast", name)
	assert.True(t, pgtest.Value[bool](t, db, "SELECT paused FROM pgrelay.get($1)", name))
	b.click("button", "Cancel all")
	staysText("dialog", name)
	b.click("dialog button", "Go back")
	for _, page := range []struct{ name, text string }{{"Channels", name}, {"Events", payload}, {"Schedules", name}, {"History", payload}} {
		b.visit(page.name)
		staysText("tbody", page.text)
	}
	b.fill("input[name=q]", id)
	b.click("button", "Search")
	b.sees("input[value='"+id+"']", "")
	b.click("tbody a", id)
	staysText(".whole .cause", payload)
	staysText("pre", payload)
	b.open(address + "#/event?id=" + url.QueryEscape("<b>1"))
	staysText("#outage", `"<b>1" is not an id`)
}

func TestDashboardForAMonitorWithATokenThroughAnOutage(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	db := pgtest.New(t)
	proxy := pgtest.NewProxy(t, db.Server)
	proxy.Refuse()
	server, address := startUI(t, append(proxy.Env(db, db.NewRole(t, "monitor", "monitor")), uiTokenVariable+"="+token+"\r\n"))
	b := openBrowser(t, address)

	b.fill("#token", "wröng€")
	b.click("button", "Sign in")
	b.sees("form", "That token is wrong")
	b.look("token")
	b.fill("#token", token+" ")
	b.click("button", "Sign in")
	b.sees("#outage", "The database is unreachable")
	b.look("down-at-start")

	proxy.Heal()
	b.sees(".empty", "No channels yet")
	b.sees(".findings", "No Processor is running")
	b.sees("#session", "(read-only)")
	b.look("empty")

	db.Exec(t, `SELECT pgrelay.register('c', 'SELECT 1 / 0');
		SELECT pgrelay.process_one(pgrelay.notify('c')) FROM generate_series(1, 101);
		SELECT pgrelay.notify('c')`)
	for _, page := range []string{"Channels", "Events", "History"} {
		b.visit(page)
		b.sees("tbody a.name", "c")
		assert.Equal(t, "0", b.count("[data-control]"), page)
	}
	assert.Equal(t, "100", b.count("tbody tr"))
	b.click("a", "Older")
	b.sees("tbody tr:only-child", "division by zero")

	e2e.AddSilentNode(t, db)
	b.visit("Processors")
	b.sees("tbody tr:nth-child(1)", "this node")
	b.sees("tbody tr:nth-child(2)", "silent")
	b.look("nodes")

	// A search goes on by itself past the part of the log that one request reads. The wait uses up each request's time.
	db.Exec(t, `INSERT INTO pgrelay.log (channel, status, queue_id) SELECT 'busy', 'ok', i FROM generate_series(1, 20000) i;
		ALTER FUNCTION pgrelay._trim(text) RENAME TO _plain_trim;
		CREATE FUNCTION pgrelay._trim(text) RETURNS text LANGUAGE sql
		AS $$ SELECT pgrelay._plain_trim($1) FROM pg_sleep(CASE $1 WHEN 'by zero' THEN 0.4 ELSE 0 END) $$`)
	b.open(address + "#/history?q=by+zero")
	b.sees("tbody tr:nth-child(100)", "division by zero")

	b.visit("Overview")
	proxy.Refuse()
	proxy.Drop()
	b.sees("#outage", "The figures below are from")
	b.look("down")
	proxy.Heal()
	b.sees("#page:not(.stale)", "Backlog")
	server.Stop()
	b.sees("#outage", "The dashboard is unreachable")
}
