package smtp

import (
	"slices"
	"sync"
	"time"
)

// maxIdleTime is short enough that no firewall has silently dropped the connection.
const maxIdleTime = 20 * time.Second

// pool keeps idle connections by profile key. The zero value is ready.
type pool struct {
	mu   sync.Mutex
	idle []*idleConnection
}

type idleConnection struct {
	*connection
	key    string
	expiry *time.Timer
}

func (p *pool) put(key string, c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := &idleConnection{connection: c, key: key}
	entry.expiry = time.AfterFunc(maxIdleTime, func() {
		if p.remove(func(e *idleConnection) bool { return e == entry }) != nil {
			c.quit()
		}
	})
	p.idle = append(p.idle, entry)
}

// take returns nil when no connection is idle.
func (p *pool) take(key string) *connection {
	return p.remove(func(e *idleConnection) bool { return e.key == key })
}

// remove prefers the newest match, so that spare connections expire.
func (p *pool) remove(match func(*idleConnection) bool) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, entry := range slices.Backward(p.idle) {
		if match(entry) {
			entry.expiry.Stop()
			p.idle = slices.Delete(p.idle, i, i+1)
			return entry.connection
		}
	}
	return nil
}

func (p *pool) closeAll() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	var closing sync.WaitGroup
	for _, entry := range idle {
		entry.expiry.Stop()
		closing.Go(entry.quit)
	}
	closing.Wait()
}
