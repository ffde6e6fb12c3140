package flows

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/cmd/internal/e2e"
	"pg_relay/pg/pgtest"
)

func TestOrdersAreShippedOrReleased(t *testing.T) {
	t.Parallel()
	const declined = 3
	var mu sync.Mutex
	var charges []string
	payments := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var charge struct{ Order int }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&charge))
		mu.Lock()
		defer mu.Unlock()
		charges = append(charges, fmt.Sprint(r.Method, " ", r.URL.Path, " ", charge.Order))
		if charge.Order == declined {
			w.WriteHeader(http.StatusPaymentRequired)
		}
	}))
	t.Cleanup(payments.Close)

	db := newDB(t, pgtest.Plain|pgtest.Notifier)
	db.Exec(t, "SELECT pgrelay_notifier.set_profile('payments', 'http', jsonb_build_object('base_url', $1::text))", payments.URL)
	db.Exec(t, `CREATE FUNCTION reserve_stock(o jsonb) RETURNS void LANGUAGE sql AS $$ INSERT INTO effects (payload) VALUES ('reserve ' || (o->>'order')) $$;
		CREATE FUNCTION release_stock(o jsonb) RETURNS void LANGUAGE sql AS $$ INSERT INTO effects (payload) VALUES ('release ' || (o->>'order')) $$;
		SELECT pgrelay.define('print_label', '', '{"type": "app"}')`)
	define(t, db, "fulfil", `
		PERFORM pgrelay_flow.run('reserve', 'SELECT reserve_stock($1)', o);
		PERFORM pgrelay_flow.request('charge', 'payments', '/charges', p_json => o);
		IF pgrelay_flow.wait_for('paid', '1 day') IS NULL THEN
		    RAISE 'not paid in time';
		END IF;
		RETURN pgrelay_flow.step('label', 'print_label', o::text);
	EXCEPTION WHEN OTHERS THEN
		PERFORM pgrelay_flow.run('release', 'SELECT release_stock($1)', o);
		RAISE;`)
	e2e.Launch(t, db.Env(db.NewRole(t, "worker", "worker")), "work", "--channel", "print_label", "--", "tr", "a-z", "A-Z")
	order := func(n int) int64 {
		return start(t, db, "fulfil", fmt.Sprintf(`{"order": %d}`, n), fmt.Sprint("order:", n))
	}

	// The first Processor does not live to see the payment.
	p := e2e.Start(t, db)
	paid := order(1)
	awaitWaiting(t, db, paid, "paid")
	p.Kill()
	db.Exec(t, "SELECT pgrelay_flow.signal('fulfil', 'order:1', 'paid')")
	e2e.Start(t, db)
	require.Equal(t, `ok {"ORDER": 1}`, ending(t, db, paid))
	require.Equal(t, paid, order(1))

	unpaid := order(2)
	awaitWaiting(t, db, unpaid, "paid")
	db.Exec(t, "SELECT pgrelay_flow.hasten($1)", unpaid)
	require.Equal(t, "error not paid in time", ending(t, db, unpaid))
	require.Contains(t, db.Fails(t, "SELECT pgrelay_flow.retry($1)", unpaid).Message, `step "release" began after a failure`)

	require.Regexp(t, `^error .*charge.*402`, ending(t, db, order(declined)))

	cancelled := order(4)
	awaitWaiting(t, db, cancelled, "paid")
	db.Exec(t, "SELECT pgrelay_flow.cancel($1)", cancelled)
	require.Equal(t, "cancelled", ending(t, db, cancelled))

	e2e.AwaitDrained(t, db)
	require.Equal(t, []string{"reserve 1", "reserve 2", "release 2", "reserve 3", "release 3", "reserve 4", "release 4"}, e2e.Effects(t, db))
	mu.Lock()
	defer mu.Unlock()
	require.Equal(t, []string{"POST /charges 1", "POST /charges 2", "POST /charges 3", "POST /charges 4"}, charges)
}
