package backend

import "github.com/backtape/backtape/internal/kernel"

// lookahead is what the next call of tiles should prefetch while it computes.
// A tile prefetches one address for each step of its depth.
type lookahead struct {
	walks []walk
	// ofA has the first column of tiles fetch the a of the tiles below them.
	ofA bool
}

// A walk is the addresses of one tile.
type walk struct {
	start uintptr
	step  int
}

// add asks for a matrix, from tiles of the given depth.
func (l *lookahead) add(m matrix, depth int) {
	if !m.consecutive() {
		m.transpose()
	}
	start, bytes := uintptr(m.data), m.cols*m.step
	walks := func(count, between, step int) {
		for i := range count {
			l.walks = append(l.walks, walk{start + uintptr(i*between), step})
		}
	}
	switch {
	case !m.consecutive():
	case m.down <= bytes*5/4: // the rows follow one another
		walks(ceilDiv(m.rows*m.down, depth*cacheLine), depth*cacheLine, cacheLine)
	case m.rows*m.step >= bytes: // down the rows
		walks(ceilDiv(int(start%cacheLine)+bytes, cacheLine), cacheLine, m.down)
	default: // along each row
		walks(m.rows, m.down, ceilDiv(bytes, depth))
	}
}

// guide sets what a run of tiles prefetches. The walks go to the last tiles of a
// column, one each, so that what they fetch is still in cache when it is wanted.
func (l *lookahead) guide(t *kernel.TileArgs, tilesLeft, height int) {
	spare := tilesLeft - len(l.walks) - 1
	if spare <= 0 && len(l.walks) > 0 {
		w := l.walks[len(l.walks)-1]
		t.Repeat, t.Ahead, t.AheadStep, l.walks = 1, int(w.start-uintptr(t.A)), w.step, l.walks[:len(l.walks)-1]
		return
	}
	if len(l.walks) > 0 {
		t.Repeat = min(t.Repeat, spare)
	}
	switch {
	case !l.ofA:
	case t.ACol > t.ARow: // a is transposed, and one line serves a few tiles
		t.Ahead, t.AheadStep = 2*cacheLine, t.ACol
	case t.ARow <= 2*t.Depth*t.ACol:
		t.Ahead, t.AheadStep = 2*height*t.ARow, ceilDiv(height*t.ARow, t.Depth)
	}
}
