package extension_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/pg/pgtest"
)

func TestPreflightNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	pgtest.BothWays(t, func(t *testing.T, db *pgtest.DB) {
		r := rigOn(t, db)
		const trouble = `SELECT check_name, status, detail LIKE '%grant_relay(''pgrelay'')%' FROM pgrelay.preflight() WHERE status <> 'ok'`
		r.want(trouble)
		r.want(`SELECT DISTINCT status FROM pgrelay.preflight(' PGRELAY ')`, "ok")
		r.do(`REVOKE EXECUTE ON FUNCTION pgrelay.queue_probe, pgrelay.request_reload FROM pgrelay`)
		for _, s := range []*pgtest.Session{r.worker, r.Session, r.Connect(t, pgtest.Owner)} {
			assert.Equal(t, []string{"grant:queue_probe|error|t", "grant:request_reload|error|t"}, s.Lines(t, trouble))
		}

		other := r.NewRole(t, "Other", "relay")
		assert.Empty(t, r.Connect(t, other).Lines(t, trouble), "a role checks itself")
		r.want(`SELECT check_name, status FROM pgrelay.preflight('postgres') WHERE status <> 'ok'`, "role|warn")
		r.want(`SELECT check_name, status, detail LIKE '%CREATE ROLE nobody%' FROM pgrelay.preflight('nobody')`, "role|error|t")
	})
}
