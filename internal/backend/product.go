package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/kernel"
)

// product is c = alpha·a·b + d, where d may be c itself, repeat one row, or be absent.
type product struct {
	c, a, b, d matrix
	alpha      float64
	// byRows gives each thread whole rows of c, where c is weights; see halvesWell.
	byRows bool
	// depth is how much of the sum the tiles take at once; byDots takes another way altogether.
	depth  int
	byDots bool
}

// The blocking, in bytes: a panel of b stays in the second-level cache while a
// band of a streams past it from the third.
const (
	bandOfA = 8 << 20
	// From coldFrom on, operands are taken to be out of cache, and are prefetched.
	coldFrom = 128 << 10
	// cacheSpan is how much of the second-level cache one operand may count on.
	cacheSpan = 256 << 10
)

// The same, in rows.
const (
	blockDepth = 1024
	// Prefetching needs a second tile to ride on, and one of some depth.
	tallestTile, prefetchDepth = 12, 32
	// transposedDepth is the least depth that is better than copying a transposed a.
	transposedDepth = 128
	// A panel of b is copied when this many rows use it, if it is crowded or else misaligned.
	packCrowdedFrom, packMisalignedFrom = 32, 192
)

// workPerMultiply converts multiply-adds of one byte to units of work.
const workPerMultiply = 1. / 8

func (p *product) work() float64 {
	lanes := sets[p.c.dtype].Lanes
	return float64(max(p.c.rows, 4)) * float64((p.c.cols+lanes-1)&-lanes) * float64(p.a.cols*p.c.dtype.size()) * workPerMultiply
}

// prepare chooses the method, from the shapes and strides alone, before any split among threads.
func (p *product) prepare() {
	if p.a.rows != p.c.rows || p.b.cols != p.c.cols || p.a.cols != p.b.rows || p.a.dtype != p.c.dtype || p.b.dtype != p.c.dtype {
		panic("backend: matrices that do not multiply")
	}
	size := p.c.dtype.size()
	columnOfSums := p.c.cols == 1 && p.a.down == size && p.c.down == size && (p.d.data == nil || p.d.down == size)
	if !p.c.consecutive() || columnOfSums && p.c.rows > 1 {
		p.a, p.b = p.b, p.a
		for _, m := range [...]*matrix{&p.c, &p.a, &p.b, &p.d} {
			m.transpose()
		}
	}
	lanes, k := sets[p.c.dtype].Lanes, p.a.cols
	p.byDots = p.a.consecutive() && k >= 4*lanes && (p.c.cols <= lanes/4 || p.c.rows <= 4 && p.b.down == size && !p.b.consecutive())
	most := blockDepth
	if p.a.down == size && !p.a.consecutive() && !crowded(transposedDepth, p.a.step) {
		for most > transposedDepth && (crowded(most, p.a.step) || crowded(most, p.b.down)) { // so as to read both in place
			most /= 2
		}
	}
	if p.depth = k; k > most {
		p.depth = ceilDiv(k, ceilDiv(k, most))
	}
}

// narrow makes p the part of itself that computes some rows and columns of c.
func (p *product) narrow(top, bottom, left, right int) {
	if top < 0 || bottom <= top || bottom > p.c.rows || left < 0 || right <= left || right > p.c.cols {
		panic("backend: a part outside a product")
	}
	p.c.data, p.c.rows, p.c.cols = p.c.at(top, left), bottom-top, right-left
	p.a.rows, p.b.cols = p.c.rows, p.c.cols
	if p.a.cols > 0 {
		p.a.data, p.b.data = p.a.at(top, 0), p.b.at(0, left)
	}
	if p.d.data != nil {
		p.d.data = p.d.at(top, left)
	}
}

// advance moves each of p's matrices by some bytes.
func (p *product) advance(c, a, b, d int) {
	p.c.data, p.a.data, p.b.data, p.d.data = unsafe.Add(p.c.data, c), unsafe.Add(p.a.data, a), unsafe.Add(p.b.data, b), unsafe.Add(p.d.data, d)
}

// multiplyHere computes p on this thread.
func (e *Engine) multiplyHere(p *product) {
	p.prepare()
	e.multiplyPrepared(p)
}

func (e *Engine) multiplyPrepared(p *product) {
	k, size := p.a.cols, p.c.dtype.size()
	switch {
	case p.c.rows == 0 || p.c.cols == 0:
	case k == 0 && p.d.data == nil:
		p.c.clear()
	case k == 0:
		e.copyMatrix(p.c, p.d)
	case p.byDots:
		e.multiplyByDots(p)
	case k <= p.depth && p.c.rows <= bandOfA/size/k:
		e.multiplyBlock(p, nil)
	default:
		height := ceilDiv(p.c.rows, ceilDiv(p.c.rows, bandOfA/size/p.depth))
		for top := 0; top < p.c.rows; top += height {
			band := *p
			band.narrow(top, min(top+height, p.c.rows), 0, p.c.cols)
			a := band.a
			for from := 0; from < k; from += p.depth {
				to := min(from+p.depth, k)
				next := p.b.rowRange(to%k, min(to%k+p.depth, k))
				band.a, band.b = a.colRange(from, to), p.b.rowRange(from, to)
				e.multiplyBlock(&band, &next)
				band.d = band.c
			}
		}
	}
}

// crowded reports whether lines a stride apart overflow the few sets of the
// second-level cache that they fall into.
func crowded(lines, stride int) bool { return stride != 0 && lines > cacheSpan/(stride&-stride) }

// multiplyBlock computes a product of one band and one depth. next, if not nil, is the b of the block that follows.
func (e *Engine) multiplyBlock(p *product, next *matrix) {
	set, size := sets[p.c.dtype], p.c.dtype.size()
	vector := set.Lanes * size
	packA := p.a.down == size && p.c.cols >= 8*set.Lanes && crowded(p.a.cols, p.a.step)
	misaligned := (int(uintptr(p.b.data))|p.b.down)&(vector-1) != 0
	packB := !p.b.consecutive() || p.c.rows >= packMisalignedFrom && misaligned || p.c.rows >= packCrowdedFrom && crowded(p.b.rows, p.b.down)
	cold := p.c.rows > tallestTile && p.b.rows >= prefetchDepth && (next != nil || p.b.rows*max(p.b.cols, p.a.rows)*size >= coldFrom)
	if !packA && !packB && !cold {
		e.tiles(p, nil)
		return
	}
	whole := *p
	if packA {
		columns, held := e.packed(p.a.transposed())
		defer held.release()
		whole.a = columns.transposed()
	}
	width := panelWidth(set)
	panel := matrix{down: width * size, step: size, dtype: p.b.dtype}
	if packB {
		held := e.pool.take(p.b.rows * panel.down)
		defer held.release()
		panel.data = held.data
	}
	for left := 0; left < p.c.cols; left += width {
		q, right := whole, min(left+width, p.c.cols)
		if q.narrow(0, p.c.rows, left, right); packB {
			panel.rows, panel.cols = q.b.rows, q.b.cols
			e.copyMatrix(panel, q.b)
			q.b = panel
		}
		switch {
		case cold && right < p.c.cols:
			e.ahead.add(p.b.colRange(right, min(right+width, p.c.cols)), p.a.cols)
		case cold && next != nil:
			e.ahead.add(next.colRange(0, min(width, next.cols)), p.a.cols)
		}
		e.ahead.ofA = cold && left == 0 && !packA
		e.tiles(&q, nil)
	}
}

// panelWidth is a whole number of the widest tall tiles, and of the blocks that Transpose takes.
func panelWidth(set *kernel.Set) int {
	for _, family := range set.Tiles {
		if len(family.ByHeight) > 1 {
			return family.MaxCols * max(1, 6*set.Lanes/family.MaxCols)
		}
	}
	return 16
}
