package ui

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

// choose picks an option of a list, as the pointer would.
func (b *browserTab) choose(selector, value string) {
	b.t.Helper()
	b.sees(selector, "")
	b.eval(`(selector, value) => Object.assign(document.querySelector(selector), {value}).dispatchEvent(new Event('change', {bubbles: true}))`,
		selector, value)
}

func TestDashboardSaysWhatAYesWouldTouch(t *testing.T) {
	t.Parallel()
	// On a shared server, the old log rows would make other tests' transactions look old.
	db := pgtest.StartServer(t, nil).NewDB(t, pgtest.Plain)
	db.Exec(t, `SELECT pgrelay.register('orders', 'SELECT 1'), pgrelay.register('other', 'SELECT 1');
		INSERT INTO pgrelay.log (channel, payload, status, detail, queue_id, first_id, actioned_at)
		SELECT CASE i WHEN 6 THEN 'other' ELSE 'orders' END, 'order ' || i, 'error', 'no stock', i, i,
		       now() - CASE WHEN i <= 3 THEN interval '2 hours' ELSE '0' END FROM generate_series(1, 6) i;
		SELECT pgrelay.notify('orders', 'order 7'), pgrelay.notify('orders', 'order 8', now() + interval '1 day'), pgrelay.notify('other')`)
	b := operate(t, db, "channel?name=orders")

	b.click("header button", "Cancel all")
	b.sees("dialog", "This cancels 2 events, of which 0 running and 1 deferred")
	b.click("dialog button", "Go back")
	b.click("header button", "Dismiss failures")
	b.sees("dialog", "This dismisses 5 failures")
	b.sees("button[data-event='4']", "Replay")

	// In one go, so that the first dialog's close event comes while the second is open.
	b.eval(`() => {
		const find = ` + findByText + `;
		find('dialog button', 'Go back').click();
		find("button[data-event='4']", 'Replay').click();
	}`)
	b.sees("dialog pre", "order 4")
	b.sees("dialog [data-key=Channel]", "orders")
	b.sees("dialog [data-key=Cause]", "no stock")
	b.look("confirm-replay")
	b.click("dialog button", "Replay")
	b.sees("#toast", "Queued the event again")

	b.click("header button", "Replay failures")
	b.sees("dialog", "This replays 1 failure and leaves 3 failures from before then")
	b.choose("dialog select", "0")
	b.sees("dialog", "This replays 4 failures. None is older")
	b.click("dialog button", "Replay")
	b.sees("#toast", "Queued 4 events again")

	b.visit("Events")
	b.click("#waiting tr:first-child button", "Cancel")
	b.sees("dialog pre", "order 7")
	b.sees("dialog [data-key=Channel]", "orders")
	b.sees("dialog [data-key=State]", "waiting")
}

func TestDashboardOffersButtonsForItsFindings(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('broken', 'SELECT 1 / 0'), pgrelay.register('held', 'SELECT 1'),
		       pgrelay.register('flaky', 'SELECT 1 / 0', max_retries => 5);
		SELECT pgrelay.configure('flaky', p_retry_on => '{22}', p_retry_delays => '{1 hour}'), pgrelay.schedule('yearly', '`+pgtest.FarCron+`', 'broken');
		SELECT pgrelay.run_schedule('yearly'), pgrelay.notify('flaky');
		SELECT pgrelay.process_one(id) FROM pgrelay.waiting();
		SELECT pgrelay.notify('held'), pgrelay.pause_channel('held'), pgrelay.stop()`)
	_, readOnly := startUI(t, db.Env(db.NewRole(t, "monitor", "monitor")))
	b := operate(t, db, "overview")
	own := b.eval("() => location.href")

	// One snapshot cannot tell a flat backlog from one that grows.
	assert.NotContains(t, b.sees("[data-code=channel_paused]", "paused with 1 event waiting, the newest for").MustText(), "growing")
	b.sees("[data-code=schedule_failing] button", "Run now")
	b.sees("[data-code=failures] button", "Replay failures")
	assert.NotContains(t, b.sees(".findings", "").MustText(), "pgrelay.")
	b.look("findings")
	b.open(readOnly)
	b.sees("[data-code=channel_paused]", "SELECT pgrelay.resume_channel('held')")

	b.open(own)
	b.click("[data-code=schedule_failing] a", "See schedule")
	b.sees("h1", "yearly")
	b.visit("Overview")
	for _, c := range []struct{ code, button, answer string }{
		{"fleet_paused", "Resume all", ""}, {"channel_paused", "Resume", ""},
		{"retrying", "Cancel", "Cancel the event"}, {"failures", "Dismiss failures", "Dismiss"},
	} {
		b.click("[data-code="+c.code+"] button", c.button)
		if c.answer != "" {
			b.click("dialog button", c.answer)
		}
		b.until("code => !document.querySelector(`[data-code=${code}]`)", c.code)
	}
	assert.Equal(t, []string{"held"}, db.Lines(t, "SELECT channel FROM pgrelay.waiting()"))
}

func TestDashboardAfterALostReply(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "SELECT pgrelay.register('orders', 'SELECT 1')")
	_, address := startUI(t, db.Env(db.NewRole(t, "operator", "monitor", "user")))
	target, err := url.Parse(address)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			proxy.ServeHTTP(w, r)
			return
		}
		proxy.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
		// Some gateways answer in JSON of their own.
		if r.URL.Path == "/api/resume-channel" {
			_, _ = w.Write([]byte(`{"message": "Endpoint request timed out"}`))
		}
	}))
	t.Cleanup(front.Close)
	b := openBrowser(t, front.URL+"/#/channels")

	for _, c := range [][2]string{{"Pause", "Resume"}, {"Resume", "Pause"}} {
		b.click("tbody button", c[0])
		b.sees("tbody button", c[1])
		b.sees("#toast", "it may have gone through")
	}
}

func TestDashboardLoadsWhileControlsWaitForALock(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "SELECT pgrelay.register(c, 'SELECT 1') FROM unnest('{a,b,c,d,e}'::text[]) c")
	b := operate(t, db, "channels")
	holder := db.Connect(t, pgtest.Superuser)
	holder.Exec(t, "BEGIN; SELECT FROM pgrelay.actions FOR UPDATE")

	for _, name := range []string{"a", "b", "c", "d", "e"} {
		b.click("button[data-channel="+name+"]", "Pause")
	}
	b.sees("#toast", "Nothing was done: 4 earlier actions are still waiting")
	db.Await(t, "SELECT count(*) = 4 FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid))", holder.PID())
	for _, page := range []string{"Overview", "Events", "History", "Channels"} {
		b.visit(page)
		assert.Equal(t, "0", b.count("#outage *"), page)
	}
	holder.Exec(t, "COMMIT")
	db.Await(t, "SELECT string_agg(channel, '') = 'abcd' FROM ("+pausedChannels+") p")
}
