package ui

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

func TestDashboardMarksAndSteersSchedules(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('rollup', 'SELECT 1 / 0'), pgrelay.register('warm', 'SELECT 1');
		SELECT pgrelay.schedule('yearly', cron, 'rollup'), pgrelay.schedule('boot', '@restart', 'warm'), pgrelay.schedule('late', cron, 'warm')
		FROM CAST('`+pgtest.FarCron+`' AS text) cron;
		UPDATE pgrelay.schedules SET first_run_at = now() - interval '1 hour' WHERE name = 'late'`)
	_, address := startUI(t, db.Env(db.NewRole(t, "operator", "monitor", "user")))
	b := openBrowser(t, address+"#/schedules")

	b.sees("tr[data-key=late] .badge", "overdue")
	b.sees("tr[data-key=late]", "No Processor is running")
	b.look("schedules-overdue")
	e2e.Start(t, db)
	b.sees("tr[data-key=late] .badge", "active")
	b.sees("tr[data-key=boot] .badge", "active")

	b.click("tr[data-key=yearly] button", "Run now")
	b.click("dialog button", "Run now")
	b.sees("tr[data-key=yearly] .badge", "failing")
	b.sees("tr[data-key=yearly]", "division by zero")
	b.look("schedules-failing")
	b.click("tr[data-key=yearly] a", "See event")
	b.sees(".whole .cause", "division by zero")

	b.visit("Schedules")
	b.click("tbody a", "yearly")
	b.sees("#runs tbody", "division by zero")
	b.click("header button", "Pause")
	b.sees("h1", "paused")
	assert.Equal(t, []string{"yearly"}, db.Lines(t, "SELECT name FROM pgrelay.report_paused_schedules()"))
	b.look("schedule")
	db.Exec(t, "SELECT pgrelay.update('rollup', 'SELECT 1')")
	b.click("header button", "Run now")
	b.click("dialog button", "Run now")
	b.sees("#runs tbody tr:first-child .badge", "ok")
	b.click("header button", "Resume")
	b.sees("h1", "active")
	assert.Equal(t, "2", b.count("#runs tbody tr"))
}

func TestDashboardPagesThroughManyChannels(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register('tenant ' || i, 'SELECT 1') FROM generate_series(1001, 1250) i;
		SELECT pgrelay.pause_channel('tenant 1240'), pgrelay.notify('tenant 1240', 'wanted'), pgrelay.notify('tenant 1001', 'other')`)
	_, address := startUI(t, db.Env(db.NewRole(t, "monitor", "monitor")))
	b := openBrowser(t, address+"#/channels")

	b.sees("tbody tr:first-child", "tenant 1240")
	assert.Equal(t, "100", b.count("tbody tr"))
	b.click("a", "Next")
	b.sees("tbody tr:first-child", "tenant 1100")
	b.click("a", "Next")
	b.sees(".toolbar", "201 to 250 of 250")
	b.fill("#page input[name=q]", " TENANT 1077")
	b.click("button", "Filter")
	b.sees("tbody tr:only-child", "tenant 1077")
}
