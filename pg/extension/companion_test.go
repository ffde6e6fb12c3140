package extension_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"pg_relay/pg/extension"
	"pg_relay/pg/pgtest"
)

// A stand-in for the notifier shows the least that a second package needs.
func TestCompanionInstallsOnTop(t *testing.T) {
	companion := extension.Notifier()
	companion.Source = fstest.MapFS{
		"pg_relay_notifier/tables/10_notes.sql": {Data: []byte("CREATE TABLE pgrelay_notifier.notes (id integer GENERATED ALWAYS AS IDENTITY);")},
		"pg_relay_notifier/functions/grants.sql": {Data: []byte(`
			CREATE OR REPLACE FUNCTION pgrelay_notifier.fetch() RETURNS integer RETURN 1;
			CREATE OR REPLACE FUNCTION pgrelay_notifier._holds_relay() RETURNS void LANGUAGE sql AS '';
			CREATE OR REPLACE FUNCTION pgrelay_notifier._bundle(p_name text) RETURNS SETOF regprocedure
			LANGUAGE sql AS $$ SELECT 'pgrelay_notifier.fetch()'::regprocedure $$;
			CREATE OR REPLACE FUNCTION pgrelay_notifier.grant_relay() RETURNS void
			LANGUAGE sql AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'relay', 'pgrelay', true) $$;`)},
	}
	eachWay(t, func(t *testing.T, way pgtest.Install) {
		db := pgtest.StartServer(t, nil).NewDB(t, way)
		if way == pgtest.Plain {
			script, err := extension.Script(extension.Relay(), companion)
			require.NoError(t, err)
			db.Psql(t, pgtest.Superuser, script+script)
		} else {
			_, err := extension.WriteFiles(db.Server.ExtensionDir, companion)
			require.NoError(t, err)
			db.Psql(t, pgtest.Owner, "CREATE EXTENSION pg_relay_notifier; SELECT pgrelay_notifier.grant_relay();")
		}
		db.Connect(t, pgtest.Owner).Exec(t, "INSERT INTO pgrelay_notifier.notes DEFAULT VALUES")

		restored := dumpAndRestore(t, db)
		require.Equal(t, contents(t, db), contents(t, restored))
		require.Equal(t, []string{"2|1"}, restored.Connect(t, pgtest.Relay).Lines(t,
			"SELECT id, pgrelay_notifier.fetch() FROM pgrelay.list_applications() WHERE application_name = 'pg_relay_notifier'"))
	})
}
