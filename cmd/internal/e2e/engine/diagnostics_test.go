package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

// outcomes joins each log row, as l, to its outcome, as o.
const outcomes = " FROM pgrelay.log l, pgrelay.outcome(l.queue_id) o "

func TestEachWarningGoesToItsOwnEvent(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// Two events in five warn, and some of those then fail. Each warning's context also quotes the mark of the event before.
	db.Exec(t, `
		CREATE FUNCTION act(n integer) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
		    RAISE NOTICE 'only a notice';
		    IF n % 5 < 2 THEN
		        EXECUTE format('/*pgrelay event %s*/ DO %L', (pgrelay.current_event()).id - 1024,
		                       format('BEGIN RAISE WARNING ''confidential %s''; END', n));
		    END IF;
		    PERFORM 1 / (n % 25 - 1);
		END $$;
		SELECT pgrelay.register('c', 'SELECT act($1::integer)');
		SELECT pgrelay.notify('c', i::text) FROM generate_series(1, 300) i`)
	p := e2e.Start(t, db, "--workers", "2", "--debug")
	e2e.AwaitDrained(t, db)
	db.Await(t, "SELECT count(*) >= 120 FROM pgrelay.results WHERE diagnostics ? 'warnings'")
	p.Stop()

	assert.Empty(t, db.Lines(t, "SELECT l.payload, o.diagnostics"+outcomes+`
		WHERE o.diagnostics -> 'warnings' IS DISTINCT FROM CASE WHEN l.payload::int % 5 < 2
		      THEN jsonb_build_array(jsonb_build_object('sqlstate', '01000', 'message', 'confidential ' || l.payload)) END
		   OR (o.status = 'error') <> coalesce(o.diagnostics ->> 'context' LIKE '%line 8 at PERFORM%"SELECT act($1::integer)"', false)`))
	assert.Equal(t, []string{"120"}, db.Lines(t, "SELECT count(*) FROM pgrelay.results"), "the other events store nothing")
	assert.NotContains(t, p.Stdout.String()+p.Stderr.String(), "confidential")
}

func TestWarningsAreBoundedInAnyEncoding(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"UTF8", "LATIN1", "SQL_ASCII"} {
		db := pgtest.Shared(t).NewEncodedDB(t, encoding)
		db.Connect(t, pgtest.Owner).Exec(t, "CREATE EXTENSION pg_relay; SELECT pgrelay.grant_relay()")
		db.Exec(t, `SELECT pgrelay.register('c', $a$DO $$ BEGIN
			FOR i IN 1..25 LOOP RAISE WARNING '%', repeat('é', 5000) USING HINT = i || E'\\u0000 "'; END LOOP; END $$ $a$);
			SELECT pgrelay.notify('c')`)
		p := e2e.Start(t, db, "--workers", "1")
		db.Await(t, "SELECT EXISTS (SELECT FROM pgrelay.results)")
		p.Stop()
		assert.Equal(t, []string{`ok|10|15|t|10\u0000 "`}, db.Lines(t, `
			SELECT o.status, jsonb_array_length(o.diagnostics -> 'warnings'), o.diagnostics -> 'warnings_omitted',
			       o.diagnostics #>> '{warnings,0,message}' = repeat('é', 1000), o.diagnostics #>> '{warnings,9,hint}'`+outcomes), encoding)
	}
}

func TestFailuresThatTheProcessorRecordsKeepTheirDiagnostics(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE FUNCTION hang() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'about to hang'; PERFORM pg_sleep(600); END $$;
		CREATE FUNCTION die() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(600); END $$;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING HINT = 'in logging'; END $$;
		CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON pgrelay.log DEFERRABLE INITIALLY DEFERRED
		    FOR EACH ROW WHEN (new.channel = 'unlogged' AND new.status = 'ok') EXECUTE FUNCTION refuse();
		SELECT pgrelay.register('hang', 'SELECT hang()'), pgrelay.register('unlogged', 'SELECT 1'), pgrelay.register('die', 'SELECT die()');
		SELECT pgrelay.notify('hang'), pgrelay.notify('unlogged')`)
	e2e.Start(t, db, "--workers", "2")
	// The signal of a timeout, once the action has come this far.
	db.Await(t, "SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
	db.Await(t, "SELECT EXISTS (SELECT FROM pgrelay.results WHERE diagnostics ? 'warnings')")
	e2e.AwaitDrained(t, db)
	db.Exec(t, "SELECT pgrelay.notify('die')")
	e2e.AwaitDrained(t, db)

	// A failure in logging lies in our own routine, so that frame stays.
	assert.Equal(t, []string{"die|error|die()||", "hang|error|hang()||about to hang",
		"unlogged|post_process_error|public.refuse(),pgrelay._relay_log_success(pgrelay._claim),pgrelay._relay_succeed(pgrelay._claim)|in logging|"},
		db.Lines(t, `SELECT l.channel, o.status, (SELECT string_agg(m[1], ',') FROM regexp_matches(o.diagnostics ->> 'context', 'function (\S+)', 'g') m),
			o.diagnostics ->> 'hint', o.diagnostics #>> '{warnings,0,message}'`+outcomes+"ORDER BY 1"))
}

func TestADeferredTriggersWarningIsKeptForALoneEvent(t *testing.T) {
	t.Parallel()
	db := e2e.NewEffectsDB(t)
	db.Exec(t, `
		CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', new.payload; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER warn AFTER INSERT ON effects DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION warn();
		SELECT pgrelay.notify('effect', i::text) FROM generate_series(1, 100) i`)
	e2e.Start(t, db, "--workers", "1")
	e2e.AwaitDrained(t, db)
	db.Exec(t, "SELECT pgrelay.notify('effect', 'lone')")
	db.Await(t, "SELECT EXISTS (SELECT"+outcomes+"WHERE l.payload = 'lone' AND o.diagnostics ? 'warnings')")
	assert.Empty(t, db.Lines(t, "SELECT l.payload, w"+outcomes+", jsonb_array_elements(o.diagnostics -> 'warnings') w WHERE w ->> 'message' <> l.payload"))
}
