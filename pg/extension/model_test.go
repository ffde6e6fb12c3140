package extension_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"pg_relay/pg/pgtest"
)

// Property tests repeat themselves unless -rapid.seed says otherwise.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

const modelRetries = 2

// Each channel of the model is named after its concurrency mode.
var modelChannels = []string{"concurrent", "channel", "channel_payload"}

type modelEvent struct {
	id               int64
	channel, payload string
	retries          int
	due              bool
	place            int // its turn in line; 0 until it has one
}

// queueModel is what the queue should do, beside a database that must agree with it.
type queueModel struct {
	db, worker       *pgtest.Session
	pending          []*modelEvent
	ids              []int64
	places           int
	disabled, paused map[string]bool
	stopped          bool
	log, effects     []string
}

func (m *queueModel) makeDue(e *modelEvent) {
	e.due = true
	if e.place == 0 {
		m.places++
		e.place = m.places
	}
}

func (m *queueModel) add(e *modelEvent) {
	m.pending = append(m.pending, e)
	m.ids = append(m.ids, e.id)
}

func (m *queueModel) eligible(e *modelEvent) bool {
	return e.due && !m.paused[e.channel] && !slices.ContainsFunc(m.pending, func(o *modelEvent) bool {
		grouped := o.channel == e.channel && (e.channel == "channel" || e.channel == "channel_payload" && o.payload == e.payload)
		return grouped && o.place != 0 && o.place < e.place
	})
}

func (m *queueModel) notify(t *rapid.T) {
	e := &modelEvent{
		channel: rapid.SampledFrom(modelChannels).Draw(t, "channel"),
		payload: rapid.SampledFrom([]string{"raise 40001", "a", "b", "raise 22012"}).Draw(t, "payload"),
	}
	kind := rapid.SampledFrom([]string{"plain", "deduplicated", "deferred"}).Draw(t, "kind")
	id, err := pgtest.TryValue[int64](m.worker, `SELECT pgrelay.notify($1, $2, CASE WHEN $3 THEN now() + '1 day' END, NULL, $4)`,
		e.channel, e.payload, kind == "deferred", kind == "deduplicated")
	if m.disabled[e.channel] {
		require.Equal(t, "55000", pgtest.SQLState(err))
		return
	}
	require.NoError(t, err)

	var twins []int64
	for _, o := range m.pending {
		if kind == "deduplicated" && o.due && o.channel == e.channel && o.payload == e.payload {
			twins = append(twins, o.id)
		}
	}
	if twins != nil {
		require.Contains(t, twins, id)
		return
	}
	require.NotContains(t, m.ids, id)
	e.id = id
	m.add(e)
	if kind != "deferred" {
		m.makeDue(e)
	}
}

// process checks process_one() on any id: due or not, head of its group or not, pending or long done.
func (m *queueModel) process(t *rapid.T, id int64) {
	outcome := pgtest.Value[string](t, m.worker, `SELECT outcome FROM pgrelay.process_one($1)`, id)
	i := slices.IndexFunc(m.pending, func(e *modelEvent) bool { return e.id == id })
	if i < 0 || m.stopped || !m.eligible(m.pending[i]) {
		require.Equal(t, "skipped", outcome)
		return
	}
	e := m.pending[i]
	m.pending = slices.Delete(m.pending, i, i+1)
	want, status := "ok", "ok"
	switch {
	case m.disabled[e.channel]:
		want, status = "invalid", "invalid"
	case e.payload == "raise 22012":
		want, status = "error", "error"
	case e.payload == "raise 40001" && e.retries == modelRetries:
		want, status = "error", "max_retries_exceeded"
	case e.payload == "raise 40001":
		want, status = "retry_scheduled", "retry_scheduled"
	default:
		m.effects = append(m.effects, e.payload)
	}
	require.Equal(t, want, outcome)
	m.log = append(m.log, fmt.Sprint(id, "|", status))
	if status == "retry_scheduled" {
		retry := &modelEvent{channel: e.channel, payload: e.payload, retries: e.retries + 1}
		retry.id = pgtest.Value[int64](t, m.db, `SELECT id FROM pgrelay.queue WHERE parent_id = $1`, id)
		if e.channel != "concurrent" {
			retry.place = e.place
		}
		m.add(retry)
	}
}

func (m *queueModel) hasten(t *rapid.T, e *modelEvent) {
	m.db.Exec(t, hastenSQL, e.id)
	m.makeDue(e)
}

func (m *queueModel) drawPending(t *rapid.T) *modelEvent {
	if len(m.pending) == 0 {
		t.Skip("nothing is pending")
	}
	return m.pending[rapid.IntRange(0, len(m.pending)-1).Draw(t, "event")]
}

// toggle calls one of two functions on a channel, and notes which.
func (m *queueModel) toggle(state map[string]bool, on, off string) func(*rapid.T) {
	return func(t *rapid.T) {
		channel := rapid.SampledFrom(modelChannels).Draw(t, "channel")
		state[channel] = !state[channel]
		m.db.Exec(t, "SELECT pgrelay."+map[bool]string{true: on, false: off}[state[channel]]+"($1)", channel)
	}
}

func (m *queueModel) checkCandidates(t *rapid.T) {
	var want []int64
	for _, e := range m.pending {
		if m.eligible(e) {
			want = append(want, e.id)
		}
	}
	require.ElementsMatch(t, want, pgtest.Column[int64](t, m.worker, `SELECT id FROM pgrelay.queue_pending_ids()`))
}

// finish lifts every pause and lets time pass: each event must then reach an outcome.
func (m *queueModel) finish(t *rapid.T) {
	m.db.Exec(t, `SELECT pgrelay.start(), pgrelay.resume_channel(channel) FROM pgrelay.list()`)
	m.stopped = false
	clear(m.paused)
	for len(m.pending) > 0 {
		for _, e := range slices.Clone(m.pending) {
			if !e.due {
				m.hasten(t, e)
			}
			m.process(t, e.id)
		}
	}
	require.Equal(t, m.log, m.db.Lines(t, `SELECT queue_id, status FROM pgrelay.log ORDER BY id`))
	require.Equal(t, m.effects, m.db.Lines(t, `SELECT payload FROM effects ORDER BY n`))
	require.Empty(t, m.db.Lines(t, `SELECT id FROM pgrelay.waiting()`))
}

func TestQueueAgreesWithItsModel(t *testing.T) {
	r := newRig(t)
	r.do(`SELECT pgrelay.register(c, 'SELECT act($1)', max_retries := $2, p_concurrency_mode := c), pgrelay.configure(c, p_retry_delays := '{1 h}')
		FROM unnest($1::text[]) c`, modelChannels, modelRetries)
	rapid.Check(t, func(t *rapid.T) {
		r.Exec(t, `DELETE FROM pgrelay.queue; DELETE FROM pgrelay.log; DELETE FROM effects;
			SELECT pgrelay.start(), pgrelay.enable(channel), pgrelay.resume_channel(channel) FROM pgrelay.list()`)
		m := &queueModel{
			db: r.Session, worker: r.worker, ids: []int64{42},
			disabled: map[string]bool{}, paused: map[string]bool{}, log: []string{}, effects: []string{},
		}
		t.Repeat(map[string]func(*rapid.T){
			"":                m.checkCandidates,
			"notify":          m.notify,
			"notify twice":    func(t *rapid.T) { m.notify(t); m.notify(t) },
			"process pending": func(t *rapid.T) { m.process(t, m.drawPending(t).id) },
			"process any":     func(t *rapid.T) { m.process(t, m.ids[rapid.IntRange(0, len(m.ids)-1).Draw(t, "event")]) },
			"time passes":     func(t *rapid.T) { m.hasten(t, m.drawPending(t)) },
			"disable":         m.toggle(m.disabled, "disable", "enable"),
			"pause":           m.toggle(m.paused, "pause_channel", "resume_channel"),
			"stop": func(t *rapid.T) {
				m.stopped = rapid.IntRange(0, 3).Draw(t, "stop") == 3
				r.Exec(t, `SELECT CASE WHEN $1 THEN pgrelay.stop() ELSE pgrelay.start() END`, m.stopped)
			},
		})
		m.finish(t)
	})
}
