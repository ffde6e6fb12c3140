package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

// The action act() records its payload in the table effects. It then fails if the payload is "raise SQLSTATE".
const rigFixtures = `
CREATE TABLE public.effects (n bigint GENERATED ALWAYS AS IDENTITY, payload text);
GRANT ALL ON public.effects TO pgrelay;
CREATE FUNCTION public.act(p text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.effects (payload) VALUES (p);
    IF p LIKE 'raise %' THEN
        RAISE 'boom' USING ERRCODE = substr(p, 7, 5);
    END IF;
END $$;
SELECT pgrelay.register('c', 'SELECT public.act($1)');`

// rig is a database with the channel "c", and a session as pgrelay that stands in for a worker.
type rig struct {
	*pgtest.DB
	t      *testing.T
	worker *pgtest.Session
}

// newRig makes t parallel, and runs the setup statements as a superuser.
func newRig(t *testing.T, setup ...string) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, pgtest.New(t), setup...)
}

func rigOn(t *testing.T, db *pgtest.DB, setup ...string) *rig {
	t.Helper()
	db.Exec(t, rigFixtures)
	for _, sql := range setup {
		db.Exec(t, sql)
	}
	return &rig{DB: db, t: t, worker: db.Connect(t, pgtest.Relay)}
}

func (r *rig) do(sql string, args ...any) {
	r.t.Helper()
	r.Exec(r.t, sql, args...)
}

// want checks a query's rows, written as "psql -At" prints them.
func (r *rig) want(sql string, rows ...string) {
	r.t.Helper()
	assert.Equal(r.t, append([]string{}, rows...), r.Lines(r.t, sql), sql)
}

// refuses checks that SELECT call fails with the SQLSTATE, names the cause and gives a hint.
func (r *rig) refuses(code, cause, call string) {
	r.t.Helper()
	refusal := r.Fails(r.t, "SELECT "+call)
	assert.Equal(r.t, code, refusal.Code, call)
	assert.Contains(r.t, refusal.Message, cause, call)
	assert.NotEmpty(r.t, refusal.Hint, call)
}

// begin opens a transaction in a new session as pgrelay, which may both notify and process.
func (r *rig) begin() *pgtest.Session {
	r.t.Helper()
	s := r.Connect(r.t, pgtest.Relay)
	s.Exec(r.t, "BEGIN")
	return s
}

// notify calls pgrelay.notify() with the arguments, which are SQL.
func (r *rig) notify(arguments string) int64 {
	r.t.Helper()
	return r.notifyIn(r.Session, arguments)
}

func (r *rig) notifyIn(s *pgtest.Session, arguments string) int64 {
	r.t.Helper()
	return pgtest.Value[int64](r.t, s, "SELECT pgrelay.notify("+arguments+")")
}

// process checks the outcome of process_one().
func (r *rig) process(id int64, outcome string) {
	r.t.Helper()
	r.processIn(r.worker, id, outcome)
}

func (r *rig) processIn(s *pgtest.Session, id int64, outcome string) {
	r.t.Helper()
	require.Equal(r.t, outcome, pgtest.Value[string](r.t, s, "SELECT outcome FROM pgrelay.process_one($1)", id))
}

// candidates checks the result of queue_pending_ids().
func (r *rig) candidates(ids ...int64) {
	r.t.Helper()
	assert.Equal(r.t, append([]int64{}, ids...), pgtest.Column[int64](r.t, r.worker, "SELECT id FROM pgrelay.queue_pending_ids()"))
}

// drain processes events until none is eligible.
func (r *rig) drain() {
	r.t.Helper()
	for pgtest.Value[bool](r.t, r.worker, `SELECT count(*) > 0
		FROM pgrelay.queue_pending_ids() p, pgrelay.process_one(p.id) WHERE outcome <> 'skipped'`) {
		continue
	}
}

// ran checks the payloads whose effects have been committed, in order.
func (r *rig) ran(payloads ...string) {
	r.t.Helper()
	r.want("SELECT payload FROM public.effects ORDER BY n", payloads...)
}

// retryOf returns the retry that an attempt left.
func (r *rig) retryOf(id int64) int64 {
	r.t.Helper()
	return pgtest.Value[int64](r.t, r, "SELECT id FROM pgrelay.queue WHERE parent_id = $1", id)
}

const hastenSQL = "UPDATE pgrelay.queue SET run_at = least(run_at, now()), place = least(place, now()) WHERE id = $1"

// hasten makes an event fall due now, as if its time had come.
func (r *rig) hasten(id int64) int64 {
	r.t.Helper()
	r.do(hastenSQL, id)
	return id
}
