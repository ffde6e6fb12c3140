package board_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pg_relay/actors/board"
	"pg_relay/pg"
)

// line returns n event ids in order, from the given tick.
func line(from, n int64) (ids []int64) {
	for tick := from; tick < from+n; tick++ {
		ids = append(ids, tick<<10)
	}
	return ids
}

// takes returns what a board hands out of one window.
func takes(b *board.Board, now time.Time, share pg.Share, ids []int64) []int64 {
	read(b, now, pg.Reading{Found: []pg.Found{found(channel(1), ids...)}, Share: share})
	return slices.Concat(drain(b)...)
}

func TestProcessorsDivideABacklog(t *testing.T) {
	backlog := line(64, 1024)
	var taken []int64
	for rank := range 2 {
		b, share := newBoard(), pg.Share{Rank: rank, Of: 2}
		takes(b, t0, share, line(1, 1))
		ours := takes(b, t0, share, backlog)
		require.Len(t, ours, 512)
		taken = append(taken, ours...)
	}
	require.ElementsMatch(t, backlog, taken)
}

func TestAnotherProcessorsShareIsNotLeftWaiting(t *testing.T) {
	share, head := pg.Share{Rank: 0, Of: 2}, line(64, 1024)
	// ahead returns a board that has read past the head, and whose next read is a sweep.
	ahead := func(tail []int64) *board.Board {
		b := newBoard()
		takes(b, t0, share, line(1, 1))
		takes(b, t0, share, head)
		takes(b, t0, share, tail)
		return b
	}
	soon, late := t0.Add(500*time.Millisecond), t0.Add(2*time.Second)

	require.Len(t, takes(ahead(line(2048, 10)), soon, share, head), 1024, "at the end of the line")

	b := ahead(line(2048, 1024))
	require.Len(t, takes(b, soon, share, head), 512, "while the head may be moving")
	require.Len(t, takes(b, late, share, head), 1024, "once it has stood still")
}
