package extension_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pg_relay/pg/extension"
	"pg_relay/pg/pgtest"
)

func TestApplicationRegistry(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `SELECT pgrelay.register_application(' Billing ', '1.0'), pgrelay.register_application('pg_relay_notifier', '1.0')`)
	db.Exec(t, `SELECT pgrelay.update_application_version(p_name => 'BILLING', p_version => '1.1')`)
	db.Exec(t, `CREATE OR REPLACE FUNCTION pgrelay._node() RETURNS integer IMMUTABLE RETURN 1023`)
	db.Exec(t, `SELECT pgrelay.register_application('far', '2')`)

	for _, c := range []struct{ function, name, version, code string }{
		{"register_application", "billing", "9", "23505"},
		{"register_application", "PG_RELAY", "9", "23505"},
		{"register_application", " ", "9", "22023"},
		{"register_application", strings.Repeat("x", 201), "9", "22023"},
		{"update_application_version", "billing", "", "22023"},
		{"update_application_version", "unknown", "9", "42704"},
	} {
		refusal := db.Fails(t, "SELECT pgrelay."+c.function+"($1, $2)", c.name, c.version)
		require.Equal(t, c.code, refusal.Code, c)
		require.NotEmpty(t, refusal.Hint, c)
	}
	require.Equal(t, []string{
		"1|pg_relay|" + extension.Version + "|" + extension.Version + "|f",
		"2|pg_relay_notifier|1.0|1.0|f",
		"3|Billing|1.0|1.1|t",
		"1023000004|far|2|2|f",
	}, db.Lines(t, "SELECT id, application_name, initial_version, latest_version, latest_version_at > installed_at FROM pgrelay.list_applications()"))
}
