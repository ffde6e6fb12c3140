package encodings

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
	"pg_relay/transports/transporttest"
)

type encoding struct {
	name   string
	word   string // which it holds
	stray  string // in hex, a character that it holds and UTF-8 does not
	shown  string // the word and that character, as they leave the database
	filed  string // and as the spool writes them
	emoji  string // what an emoji becomes on the way in
	byFile bool   // install as an extension
}

var encodings = []encoding{
	{"LATIN1", "café", "", "café", "café", "?", true},
	{"WIN1252", "café€", "81", "café€?", "café€?", "?", false},
	{"EUC_JP", "注文", "f5a1", "注文?", "注文?", "?", false},
	{"SQL_ASCII", "café", "e9", "café?", "café\xe9", "😀", true},
}

func newDB(t *testing.T, e encoding) *pgtest.DB {
	t.Helper()
	db := pgtest.Shared(t).NewEncodedDB(t, e.name)
	if e.byFile {
		db.Connect(t, pgtest.Owner).Exec(t, "CREATE EXTENSION pg_relay_notifier CASCADE; SELECT pgrelay.grant_relay()")
	} else {
		require.Zero(t, e2e.Launch(t, db.Env(pgtest.Owner), "install", "--notifier").Wait())
	}
	db.Exec(t, `CREATE FUNCTION odd() RETURNS text RETURN '`+e.word+`' || convert_from('\x`+e.stray+`', getdatabaseencoding())`)
	return db
}

func get(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", address, body)
	return string(body)
}

func TestEveryEncodingWorksFromEndToEnd(t *testing.T) {
	t.Parallel()
	for _, e := range encodings {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			db, spool := newDB(t, e), t.TempDir()
			p := e2e.StartWith(t, append(db.Env(pgtest.Relay), "PG_RELAY_SPOOL_DIR="+spool), "--workers", "2", "--debug")
			runActions(t, db, e)
			deliver(t, db, e, spool)
			work(t, db, e)
			look(t, db, e)
			require.Empty(t, p.Lines("pg_relay reconnected"))
			p.Stop()
		})
	}
}

func runActions(t *testing.T, db *pgtest.DB, e encoding) {
	t.Helper()
	e2e.AddEffects(t, db)
	db.Exec(t, `CREATE FUNCTION fail(p text, code text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE '%', p USING ERRCODE = code; END $$;
		SELECT pgrelay.register('failing', 'SELECT fail($1, ''22000'')', odd()), pgrelay.configure('failing', 10),
			pgrelay.register('cancelling', 'SELECT fail($1, ''57014'')'), pgrelay.register('old', 'SELECT 1');
		-- A name that an earlier release let in.
		UPDATE pgrelay.actions SET channel = odd(), channel_key = hashtextextended(odd(), 0) WHERE channel = 'old';
		SELECT pgrelay.notify(c, odd()) FROM unnest(ARRAY['effect', 'failing', 'failing', 'cancelling', odd()]) c`)
	e2e.AwaitDrained(t, db)
	assert.Equal(t, []string{"t"}, db.Lines(t, "SELECT payload = odd() FROM effects"))
	assert.Equal(t, []string{"ok|", "error|22000", "error|22000", "error|57014", "ok|"}, db.Lines(t, "SELECT status, sqlstate FROM pgrelay.log ORDER BY queue_id"))
	if e.stray != "" {
		assert.Contains(t, db.Fails(t, "SELECT pgrelay.register('new' || odd(), 'SELECT 1')").Message, "no UTF-8 form")
	}
}

func deliver(t *testing.T, db *pgtest.DB, e encoding, spool string) {
	t.Helper()
	hook := transporttest.NewWebhook(transporttest.Options{})
	t.Cleanup(hook.Close)
	hook.Script(transporttest.Reply{Status: 200, Body: e.word + "😀"})
	db.Exec(t, `CREATE FUNCTION judge(status integer, body text) RETURNS text LANGUAGE sql AS $$
		INSERT INTO public.effects (payload) VALUES (body) RETURNING 'fail' $$`)
	db.Exec(t, "SELECT pgrelay_notifier.set_profile('hook', 'webhook', $1)", string(hook.Profile("classifier", `"judge"`)))
	db.Exec(t, `TRUNCATE effects, pgrelay.log;
		SELECT pgrelay_notifier.send_webhook('hook', to_jsonb(odd())), pgrelay.register('files', '.txt', p_action_type => 'pg_relay.file_spool');
		SELECT pgrelay.notify('files', odd()), pgrelay.notify('pg_relay.health', '{"reference": "\ud83d\ude00"}'), pgrelay.request_health('processor', odd());
		SELECT pgrelay.notify('failing', odd())`)
	e2e.AwaitDrained(t, db)
	assert.Equal(t, []string{"error", "ok", "ok", "ok", "error"}, db.Lines(t, "SELECT status FROM pgrelay.log ORDER BY queue_id"))
	assert.Equal(t, []string{e.word + e.emoji}, e2e.Effects(t, db))
	assert.Equal(t, []string{e.emoji}, db.Lines(t, "SELECT reference FROM pgrelay.health_report(p_request_type => 'os_metrics')"))
	require.Len(t, hook.Received(), 1)
	assert.Equal(t, `"`+e.shown+`"`, string(hook.Received()[0].Body))

	files, err := filepath.Glob(filepath.Join(spool, "files", "*.txt"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	content, err := os.ReadFile(files[0])
	require.NoError(t, err)
	assert.Equal(t, e.filed, string(content))
}

func work(t *testing.T, db *pgtest.DB, e encoding) {
	t.Helper()
	db.Exec(t, `SELECT pgrelay.define('job', '', '{"type": "app"}')`)
	id := pgtest.Value[int64](t, db, "SELECT pgrelay.enqueue('job', odd(), p_key => odd(), p_meta => jsonb_build_object('a', odd()))")
	worker := e2e.Launch(t, db.Env(db.NewRole(t, "worker", "worker")), "work", "--channel", "job", "--", "cat")
	db.Await(t, "SELECT EXISTS (SELECT FROM pgrelay.log WHERE queue_id = $1)", id)
	assert.Equal(t, []string{`ok|"` + e.shown + `"`}, db.Lines(t, "SELECT status, result FROM pgrelay.outcome($1)", id))
	worker.Stop()
}

func look(t *testing.T, db *pgtest.DB, e encoding) {
	t.Helper()
	id := pgtest.Value[string](t, db, "SELECT pgrelay.notify('effect', odd(), now() + '1 day')::text")
	db.Exec(t, "SELECT pgrelay.schedule(odd(), '"+pgtest.FarCron+"', 'effect')")
	env := db.Env(db.NewRole(t, "viewer", "monitor"))

	status := e2e.Launch(t, env, "status", "--json")
	status.Wait()
	assert.Contains(t, status.Stdout.String(), `"`+e.shown+`"`)

	ui := e2e.Launch(t, env, "ui", "--listen", "127.0.0.1:0")
	api := strings.TrimSuffix(e2e.AwaitMatch(t, &ui.Stdout, `(http://\S+)\n`), "/") + "/api/"
	for _, path := range []string{"status", "events", "event?id=" + id, "channel?name=failing", "history?q=" + url.QueryEscape(e.word)} {
		assert.Contains(t, get(t, api+path), `"`+e.shown+`"`, path)
	}
	assert.Contains(t, get(t, api+"history?q="+url.QueryEscape("none😀")), `"attempts":[]`)
}
