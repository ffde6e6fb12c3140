package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

type reservation struct {
	Granted int
	Slice   int64
	WaitMS  float64
}

const reserveSQL = `SELECT r.* FROM pgrelay.get('c'), pgrelay._relay_reserve(channel_key, $1) r`

// reserve asks for starts after moving the earlier ones back by elapsed.
func (r *rig) reserve(elapsed string, wanted int) reservation {
	r.t.Helper()
	r.do(`UPDATE pgrelay.rate_slices SET last_at = last_at - $1::text::interval`, elapsed)
	return pgtest.Rows[reservation](r.t, r, reserveSQL, wanted)[0]
}

func TestReservationsStayWithinTheWindow(t *testing.T) {
	r := newRig(t)
	assert.Equal(t, reservation{Granted: 500}, r.reserve("0", 500), "no limit")

	r.do(`SELECT pgrelay.configure('c', p_rate_limit := 2, p_rate_period := '10 hours')`)
	assert.Equal(t, 1, r.reserve("0", 5).Granted)
	second := r.reserve("1 s", 5)
	assert.Equal(t, 1, second.Granted)
	const hour = 3600_000
	refused := r.reserve("4 hours", 5)
	assert.Zero(t, refused.Granted)
	assert.InDelta(t, 6*hour, refused.WaitMS, hour/2)

	r.do(`SELECT pgrelay._relay_refund(channel_key, $1, 1) FROM pgrelay.get('c')`, second.Slice)
	assert.Equal(t, 1, r.reserve("0", 5).Granted)
	assert.Zero(t, r.reserve("1 s", 5).Granted)
	assert.Equal(t, 1, r.reserve("10 hours", 5).Granted)
	r.want(`SELECT count(*) FROM pgrelay.rate_slices`, "1")
}

func TestHighRateIsGrantedATenthOfASecondAtATime(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.configure('c', p_rate_limit := 1000)`)
	assert.Equal(t, 100, r.reserve("0", 500).Granted)
	assert.Equal(t, 7, r.reserve("100 ms", 7).Granted)
}

func TestReservationsTakeTurns(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.configure('c', p_rate_limit := 1, p_rate_period := '1 day')`)
	first, second := r.Connect(t, pgtest.Owner), r.Connect(t, pgtest.Owner)
	first.Exec(t, "BEGIN")
	first.Exec(t, reserveSQL, 1)
	done := second.Go(reserveSQL, 1)
	r.AwaitBlocked(t, second)
	first.Exec(t, "COMMIT")
	require.NoError(t, <-done)
	r.want(`SELECT sum(starts) FROM pgrelay.rate_slices`, "1")
}

// A Processor often reserves a start for an event that another has already run.
func TestARefundedStartCanBeTakenAtOnce(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.configure('c', p_rate_limit := 1000, p_rate_period := '31 days')`)
	assert.Equal(t, 1, r.reserve("0", 1).Granted)
	unused := r.reserve("1 s", 1)
	r.do(`SELECT pgrelay._relay_refund(channel_key, $1, 1) FROM pgrelay.get('c')`, unused.Slice)
	assert.Equal(t, 1, r.reserve("0", 1).Granted)
	r.want(`SELECT sum(starts) FROM pgrelay.rate_slices`, "2")
}
