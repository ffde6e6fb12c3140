package dispatch

import (
	"sync"
	"time"
)

// quietFor is how long a trouble must stay away before it is worth another warning.
const quietFor = 5 * time.Minute

// troubles keeps a lasting trouble to one warning. The zero value is ready.
type troubles struct {
	mu   sync.Mutex
	seen map[trouble]time.Time
}

type trouble struct{ channel, cause string }

// isNew notes a trouble, and reports whether to warn of it.
func (t *troubles) isNew(channel, cause string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[trouble]time.Time{}
	}
	key := trouble{channel, cause}
	last := t.seen[key]
	t.seen[key] = time.Now()
	return time.Since(last) > quietFor
}
