// Package gate limits how many callers work on one key at a time.
package gate

import (
	"context"
	"sync"
)

// Gate keeps a queue for each key in use. The zero value is ready.
type Gate struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	slots chan struct{}
	users int
}

// Enter waits until fewer than limit callers hold key, or ctx ends. Call leave when done.
func (g *Gate) Enter(ctx context.Context, key string, limit int) (leave func(), err error) {
	g.mu.Lock()
	if g.queues == nil {
		g.queues = map[string]*queue{}
	}
	q := g.queues[key]
	if q == nil {
		q = &queue{slots: make(chan struct{}, limit)}
		g.queues[key] = q
	}
	q.users++
	g.mu.Unlock()

	forget := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if q.users--; q.users == 0 {
			delete(g.queues, key)
		}
	}
	select {
	case q.slots <- struct{}{}:
		return func() { <-q.slots; forget() }, nil
	case <-ctx.Done():
		forget()
		return nil, ctx.Err()
	}
}
