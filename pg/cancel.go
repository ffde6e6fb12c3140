package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// signalDelay lets the server deliver a cancel that it has taken, so that it cannot hit the next call.
const signalDelay = 100 * time.Millisecond

// canceller cancels a call on the server when its context ends, and keeps the connection. pgx's own
// hangs up on the cancel request as soon as the call returns, which can crash PgBouncer 1.18.
type canceller struct {
	conn *pgconn.PgConn
	sent chan struct{}
}

func (c *canceller) HandleCancel(context.Context) {
	deadline := time.Now().Add(cancelGrace)
	_ = c.conn.Conn().SetDeadline(deadline) // fails only on a closed socket
	c.sent = make(chan struct{})
	go func() {
		defer close(c.sent)
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		_ = c.conn.CancelRequest(ctx) // if it is lost, the deadline ends the call
		time.Sleep(signalDelay)
	}()
}

func (c *canceller) HandleUnwatchAfterCancel() {
	<-c.sent
	_ = c.conn.Conn().SetDeadline(time.Time{})
}
