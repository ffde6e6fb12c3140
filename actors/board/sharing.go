package board

import (
	"time"

	"pg_relay/pg"
)

// stalledAfter is how long a line's head may stand still before the other Processors' shares count as neglected.
const stalledAfter = time.Second

// sharing divides a backlog among the Processors, which would otherwise all go for the same events and
// spend their time skipping each other's. It is a courtesy only: a Processor that has reached the end of
// the line, or sees its head stand still, takes whatever it finds.
type sharing struct {
	backlog   bool // the end of the line has not been reached
	head      pg.Position
	headSince time.Time
}

func (s *sharing) sawHead(now time.Time, head pg.Position) {
	if head != s.head {
		s.head, s.headSince = head, now
	}
}

// applies reports whether to take only our share of a window, which may lie behind the cursor.
func (s *sharing) applies(now time.Time, full, behind bool) bool {
	if !behind {
		s.backlog = full
		return full
	}
	return full && s.backlog && now.Sub(s.headSince) < stalledAfter
}

// inShare deals out ids 32 neighbours at a time, so that Processors mostly work on different pages.
func inShare(share pg.Share, group int64) bool {
	const idsPerDeal = 32 << 10 // the low ten bits of an id are its node
	return share.Of < 2 || (group&(1<<62-1))/idsPerDeal%int64(share.Of) == int64(share.Rank)
}
