//go:build sqllint

package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

// A trigger function is checked against each table it fires on. One that fires only on users'
// tables is checked against a stand-in.
const plpgsqlCheck = `
SELECT format('%s line %s: %s: %s %s', p.oid::regprocedure, c.lineno, c.level, c.message, c.detail)
FROM pg_proc p
LEFT JOIN pg_trigger tg ON tg.tgfoid = p.oid
CROSS JOIN plpgsql_check_function_tb(p.oid,
    relid => CASE WHEN p.prorettype = 'trigger'::regtype THEN coalesce(tg.tgrelid, 'stand_in'::regclass) ELSE 0 END::regclass,
    oldtable => tg.tgoldtable, newtable => tg.tgnewtable, fatal_errors => false, extra_warnings => false) c
WHERE p.pronamespace::regnamespace::text ^@ 'pgrelay' AND p.prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
  -- It takes an untyped literal, such as '{}' for an array, for text.
  AND NOT (c.level = 'warning' AND coalesce(c.detail, '') ^@ 'cast "text" value to')
GROUP BY 1 ORDER BY 1`

func TestPlpgsqlCheck(t *testing.T) {
	db := pgtest.Shared(t).NewDB(t, pgtest.Plain|everything())
	db.Exec(t, `CREATE EXTENSION plpgsql_check; CREATE TABLE stand_in (id integer PRIMARY KEY)`)
	db.Exec(t, "SELECT pgrelay.set_node(1)") // adds the trigger that only a cluster node has
	for _, finding := range db.Lines(t, plpgsqlCheck) {
		assert.Fail(t, finding)
	}

	db.Exec(t, `CREATE FUNCTION pgrelay.broken() RETURNS void LANGUAGE plpgsql AS 'BEGIN DELETE FROM nowhere; END'`)
	require.Contains(t, db.Lines(t, plpgsqlCheck), `pgrelay.broken() line 1: error: relation "nowhere" does not exist `)
}
