package actors

import (
	"context"
	"slices"
	"time"

	"pg_relay/messages"
	"pg_relay/pg"
)

// An inquest delays the reset, so it is brief unless the server has just shown that it answers.
const (
	briefInquest  = 2 * time.Second
	fullInquest   = 15 * time.Second
	lastWordsWait = time.Second
)

func (p *pool) onLost(m messages.ConnectionLost) {
	if m.Death != nil {
		p.left.deaths = append(p.left.deaths, m)
	}
	if !slices.Contains(p.conns, m.Conn) || p.connecting.Err() != nil {
		return
	}
	if m.Conn != p.conns[0] {
		p.inquest(m)
	}
	panic(reconnect{m.Err})
}

// inquest counts the death of a worker's backend against its events, unless the control connection has
// died with it: then this is an outage, and nobody's fault.
func (p *pool) inquest(m messages.ConnectionLost) {
	limit := briefInquest
	if pg.SQLState(m.Err) != "" {
		limit = fullInquest
	}
	ctx, cancel := context.WithTimeout(p.connecting, limit)
	defer cancel()
	m.Conn.Close()
	conn, err := p.dialer.Control(ctx)
	if err != nil {
		// If the backend crashed the server, the control connection is about to be told.
		select {
		case <-p.conns[0].Broken():
		case <-time.After(lastWordsWait):
		case <-ctx.Done():
		}
		return
	}
	defer conn.Close()
	if alive, err := conn.Outlives(ctx, p.conns[0].Backend()); !alive || err != nil {
		return
	}
	p.left.noOutage = p.conns
	// Its locks would hide the culprit.
	if err := conn.Terminate(ctx, []pg.Backend{m.Conn.Backend()}); m.Death != nil && !pg.IsLost(err) {
		p.blame(ctx, conn, *m.Death)
		p.left.deaths = p.left.deaths[:len(p.left.deaths)-1]
	}
}

// blameLeftovers counts the deaths that came during an inquest, or took the whole server with them.
func (p *pool) blameLeftovers() {
	for _, m := range p.left.deaths {
		if m.Conn.Crashed() || slices.Contains(p.left.noOutage, m.Conn) {
			p.blame(p.connecting, p.conns[0], *m.Death)
		}
	}
	p.left.deaths, p.left.noOutage = nil, nil
}

func (p *pool) blame(ctx context.Context, conn *pg.Conn, death pg.Death) {
	results, err := conn.Blame(ctx, death)
	if err != nil {
		p.Log.Warn().Str("error", pg.Describe(err)).Msg("blame_failed")
	}
	p.report(death.Channel, results)
}
