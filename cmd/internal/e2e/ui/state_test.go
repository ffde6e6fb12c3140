package ui

import (
	"regexp"
	"testing"

	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

// everyPage opens the pages of the menu, and those of a channel, a schedule and an event.
func (b *browserTab) everyPage(channel, schedule, event string, check func(page string)) {
	b.t.Helper()
	for _, page := range [][2]string{
		{"overview", "Overview"}, {"channels", "Channels"}, {"events", "Events"}, {"history", "History"}, {"schedules", "Schedules"},
		{"workflows", "Workflows"}, {"processors", "Processors"},
		{"channel?name=" + channel, channel}, {"event?id=" + event, "Event " + event},
		{"search?for=" + event, "Timeline"}, {"schedule?name=" + schedule, schedule},
	} {
		b.eval("page => { location.hash = `#/${page}` }", page[0])
		b.sees("#page[aria-busy=false] h1", page[1])
		check(page[0])
	}
}

func TestDashboardSaysOnEveryPageThatNothingRuns(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "SELECT pgrelay.register('orders', 'SELECT 1'), pgrelay.schedule('yearly', '"+pgtest.FarCron+"', 'orders'), pgrelay.stop()")
	id := pgtest.Value[string](t, db, "SELECT pgrelay.notify('orders', NULL, now() + interval '1 day')::text")
	processor := e2e.Start(t, db)
	b := operate(t, db, "channels")
	halted := func(banner, badge string) {
		b.sees("tr[data-key=orders] .badge", badge)
		b.everyPage("orders", "yearly", id, func(page string) {
			b.sees("#halted", banner)
			assert.Equal(t, "0", b.count("#page .badge.good"), page)
		})
		b.sees("h1 .badge", badge)
		b.visit("Channels")
	}

	halted("Every channel is paused", "fleet paused")
	db.Exec(t, "SELECT pgrelay.start()")
	b.sees("tr[data-key=orders] .badge.good", "active")
	assert.Equal(t, "0", b.count("#halted *"))
	processor.Stop()
	halted("No Processor is running", "no Processor")
}

func TestDashboardKeepsItsVerdictLiveWhileTextIsSelected(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "SELECT pgrelay.register('orders', 'SELECT 1')")
	e2e.Start(t, db)
	proxy := pgtest.NewProxy(t, db.Server)
	_, address := startUI(t, proxy.Env(db, db.NewRole(t, "monitor", "monitor")))
	b := openBrowser(t, address+"#/channels")

	b.sees("tbody", "active")
	b.eval("() => getSelection().selectAllChildren(document.querySelector('tbody a'))")
	b.sees("#held", "while text is selected")
	db.Exec(t, "SELECT pgrelay.stop()")
	b.sees("#halted", "Every channel is paused")
	proxy.Refuse()
	proxy.Drop()
	b.sees("#outage", "The database is unreachable")
	b.sees("#session", "No data")
	b.sees("#held", "The rows are held as of")
	assert.Equal(t, "orders", b.eval("() => getSelection().toString()"))

	proxy.Heal()
	b.eval("() => getSelection().removeAllRanges()")
	b.sees("#page:not(.stale) tbody", "fleet paused")
	assert.Equal(t, "0", b.count("#held *"))
}

func TestDashboardShowsTheErrorOfAChannelThatOnlyRetries(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// The retry is too soon for a finding.
	db.Exec(t, `SELECT pgrelay.register('orders', 'SELECT 1 / 0', max_retries => 9);
		SELECT pgrelay.configure('orders', p_retry_on => '{22}', p_retry_delays => '{1 minute}');
		SELECT pgrelay.process_one(pgrelay.notify('orders')) FROM generate_series(1, 2)`)
	b := operate(t, db, "channels")

	b.sees("tr[data-key=orders] .badge", "retrying")
	b.sees("tr[data-key=orders]", "division by zero")
	b.look("retrying")
	b.click("tbody a", "orders")
	b.sees("#retrying", "2 events waiting to be retried")
	b.sees("#retrying", "division by zero")
	assert.NotContains(t, b.sees("#page", "").MustText(), "No failures")
	b.click("#retrying a", "See event")
	b.sees(".whole .cause", "division by zero")
}

func TestDashboardChartsCancelsApartFromFailures(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `INSERT INTO pgrelay.log (channel, status, queue_id, actioned_at)
		SELECT 'c', (ARRAY['cancelled', 'expired'])[i % 2 + 1], i, now() - interval '10 seconds' FROM generate_series(1, 10) i`)
	b := operate(t, db, "overview")

	b.sees(".key", "cancelled or expired")
	assert.Contains(t, b.eval("() => document.querySelector('.chart svg').textContent"), "failed 0, cancelled or expired 2.0")
	assert.Equal(t, "0", b.count(".chart g.bad"))
	db.Exec(t, "INSERT INTO pgrelay.log (channel, status, queue_id, actioned_at) VALUES ('c', 'error', 11, now() - interval '5 seconds')")
	b.until("() => document.querySelector('.chart g.bad') !== null")
}

func TestDashboardNamesTheZoneOfEveryTime(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('orders', 'SELECT 1 / 0'), pgrelay.schedule('yearly', '`+pgtest.FarCron+`', 'orders');
		SELECT pgrelay.run_schedule('yearly'); SELECT pgrelay.process_one(id) FROM pgrelay.waiting()`)
	b := operate(t, db, "history")
	require.NoError(t, proto.EmulationSetTimezoneOverride{TimezoneID: "Asia/Kathmandu"}.Call(b.page))
	require.NoError(t, b.page.Timeout(e2e.Patience).Reload())

	b.sees("tbody", pgtest.Value[string](t, db,
		"SELECT to_char(actioned_at AT TIME ZONE 'Asia/Kathmandu', 'YYYY-MM-DD HH24:MI:SS') || ' GMT+5:45' FROM pgrelay.log"))
	assert.Regexp(t, `^Loaded at \d{4}-\d\d-\d\d [\d:]{8} GMT\+5:45`, b.sees("#loaded", "").MustText())
	times := regexp.MustCompile(`\d\d:\d\d:\d\d.{0,9}`)
	b.everyPage("orders", "yearly", pgtest.Value[string](t, db, "SELECT queue_id::text FROM pgrelay.log"), func(page string) {
		text := b.eval("() => [document.body.innerText, ...[...document.querySelectorAll('time')].map(e => e.title)].join('\\n')")
		for _, time := range times.FindAllString(text, -1) {
			assert.Contains(t, time, " GMT+5:45", page)
		}
	})
}
