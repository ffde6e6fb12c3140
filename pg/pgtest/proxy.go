package pgtest

import (
	"context"
	"net"
	"strconv"
	"sync"
)

// Proxy is a TCP link to a server that a test can break.
type Proxy struct {
	Port int

	target   string
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	links    map[*link]struct{}
	refusing bool
	silent   bool // new links start silent
}

type link struct {
	client, server  net.Conn
	silent, dropped bool
}

// NewProxy starts a proxy in front of server, which is closed when t ends.
func NewProxy(t T, server *Server) *Proxy {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(Host)})
	check(t, "start the proxy", err)
	p := &Proxy{Port: portOf(listener.Addr()), target: server.Addr(), listener: listener, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.Drop()
		p.running.Wait()
	})
	return p
}

func portOf(addr net.Addr) int { return addr.(*net.TCPAddr).Port }

// Env is [DB.Env] with the proxy in between.
func (p *Proxy) Env(db *DB, role string) []string {
	return append(db.Env(role), "PGPORT="+strconv.Itoa(p.Port))
}

// DSN is [DB.DSN] with the proxy in between.
func (p *Proxy) DSN(db *DB, role string) string {
	return db.DSN(role) + " port=" + strconv.Itoa(p.Port)
}

// Drop closes every open link. New ones are still accepted.
func (p *Proxy) Drop() {
	p.change(func() {
		for l := range p.links {
			p.drop(l)
		}
	})
}

// Refuse resets new connections until Heal. Open links go on working.
func (p *Proxy) Refuse() { p.change(func() { p.refusing = true }) }

// Silence holds back everything on open and new links until Heal, even the news that one end closed.
func (p *Proxy) Silence() {
	p.change(func() {
		p.silent = true
		for l := range p.links {
			l.silent = true
		}
	})
}

// SilenceOne silences the link that pg_stat_activity shows with this client_port, and reports
// whether there is one.
func (p *Proxy) SilenceOne(clientPort int) (found bool) {
	p.change(func() {
		for l := range p.links {
			if portOf(l.server.LocalAddr()) == clientPort {
				l.silent, found = true, true
			}
		}
	})
	return found
}

// Heal ends Refuse and every silence. What was held back is delivered.
func (p *Proxy) Heal() {
	p.change(func() {
		p.refusing, p.silent = false, false
		for l := range p.links {
			l.silent = false
		}
	})
}

// Redirect sends new connections to another server, as a failover does.
func (p *Proxy) Redirect(server *Server) { p.change(func() { p.target = server.Addr() }) }

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) drop(l *link) {
	l.dropped = true
	_, _ = l.client.Close(), l.server.Close()
	delete(p.links, l)
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.change(func() {
			if !p.refusing && p.open(client) {
				return
			}
			_ = client.(*net.TCPConn).SetLinger(0)
			_ = client.Close()
		})
	}
}

func (p *Proxy) open(client net.Conn) bool {
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.target)
	if err != nil {
		return false
	}
	l := &link{client: client, server: server, silent: p.silent}
	p.links[l] = struct{}{}
	p.running.Go(func() { p.forward(l, client, server) })
	p.running.Go(func() { p.forward(l, server, client) })
	return true
}

func (p *Proxy) forward(l *link, from, to net.Conn) {
	defer p.change(func() { p.drop(l) })
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for l.silent && !l.dropped {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
