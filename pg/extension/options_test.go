package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/pg/pgtest"
)

func TestOptionsAreCaseSensitiveText(t *testing.T) {
	r := newRig(t, `SELECT pgrelay.set_option(' Colour ', 'red'), pgrelay.set_option('colour', '')`)
	r.Connect(t, pgtest.Owner).Exec(t, `SELECT pgrelay.set_option('Colour', ' blue ')`)
	r.want(`SELECT pgrelay.get_option('Colour '), pgrelay.get_option('colour') = '', pgrelay.get_option('COLOUR') IS NULL`, " blue |t|t")
	r.want(`SELECT updated_by FROM pgrelay.options WHERE option_name = 'Colour'`, pgtest.Owner)
	r.refuses("22004", "NULL", `pgrelay.set_option('a', NULL)`)
	r.refuses("22023", "empty", `pgrelay.set_option('', 'x')`)
}

func TestOwnOptionsAreChecked(t *testing.T) {
	r := newRig(t)
	for _, value := range []string{"7 days", " 2 Hours\r\n", "0", "P1D", "KEEP", "off"} {
		r.do(`SELECT pgrelay.set_option('pg_relay.log_retention', $1)`, value)
	}
	for _, value := range []string{"7", "+7", "soon", "99999999999999 years"} {
		r.refuses("22023", "interval with a unit", `pgrelay.set_option('pg_relay.log_retention', '`+value+`')`)
	}
	r.refuses("22023", "to 100 years", `pgrelay.set_option('pg_relay.queue_retention', '-1 day')`)
	r.refuses("22023", "case-sensitive", `pgrelay.set_option('PG_RELAY.log_retention', '1 day')`)
	r.want(`SELECT pgrelay.get_option('pg_relay.log_retention')`, "off")

	r.do(`SELECT pgrelay.set_option('pg_relay.log_retension', '1 day')`)
	warnings := r.Notices()
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].Hint, "pg_relay.log_retention")
}
