package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/kernel"
)

// product is c = alpha·a·b + d, where d may be c itself, repeat one row, or be absent.
type product struct {
	c, a, b, d matrix
	alpha      float64
	// byColumns gives each thread the columns of c that it has when c is the b of another product.
	byColumns bool
	// depth is how much of the sum the tiles take at once; byDots takes another way altogether.
	depth  int
	byDots bool
}

// The blocking, in bytes: a block of a stays in the second-level cache while
// panels of b pass by.
const (
	blockDepth = 2048
	blockOfA   = 384 << 10
	// From packFrom rows on, b is used often enough to repay a copy into a compact panel.
	packFrom = 192
)

// workPerMultiply converts multiply-adds of one byte to units of work.
const workPerMultiply = 1. / 8

func (p *product) work() float64 {
	lanes := sets[p.c.dtype].Lanes
	return float64(max(p.c.rows, 4)) * float64(roundUp(p.c.cols, lanes)) * float64(p.a.cols*p.c.dtype.size()) * workPerMultiply
}

// prepare chooses the method, from the shapes and strides alone, before any split among threads.
func (p *product) prepare() {
	if p.a.rows != p.c.rows || p.b.cols != p.c.cols || p.a.cols != p.b.rows || p.a.dtype != p.c.dtype || p.b.dtype != p.c.dtype {
		panic("backend: matrices that do not multiply")
	}
	size := p.c.dtype.size()
	columnOfSums := p.c.cols == 1 && p.a.down == size && p.c.down == size && (p.d.data == nil || p.d.down == size)
	if !p.c.consecutive() || columnOfSums && p.c.rows > 1 {
		p.c, p.a, p.b, p.d = p.c.transposed(), p.b.transposed(), p.a.transposed(), p.d.transposed()
	}
	lanes, k := sets[p.c.dtype].Lanes, p.a.cols
	p.byDots = p.a.consecutive() && k >= 4*lanes && (p.c.cols <= lanes/4 || p.c.rows <= 4 && p.b.down == size && !p.b.consecutive())
	p.depth = blockDepth / size
	if p.c.rows <= 16 {
		p.depth *= 2
	}
	p.depth = ceilDiv(k, max(ceilDiv(k, p.depth), 1))
}

func (p *product) part(top, bottom, left, right int) product {
	q := *p
	q.c, q.a, q.b = p.c.rowRange(top, bottom).colRange(left, right), p.a.rowRange(top, bottom), p.b.colRange(left, right)
	if p.d.data != nil {
		q.d.data = p.d.at(top, left)
	}
	return q
}

// productJob cuts a product into a grid.
type productJob struct {
	product
	owner        *Engine
	down, across int
	grain        int // of columns
	// run computes one cell, whose corner is at a row and column of c.
	run func(h *Engine, j *productJob, cell product, row, col int)
}

func (j *productJob) Run(thread, task int) {
	i, k := task/j.across, task%j.across
	if j.byColumns {
		i, k = task%j.down, task/j.down
	}
	grains := ceilDiv(j.c.cols, j.grain)
	top, left := part(j.c.rows, j.down, i), part(grains, j.across, k)*j.grain
	right := min(part(grains, j.across, k+1)*j.grain, j.c.cols)
	j.run(j.owner.helpers[thread], j, j.part(top, part(j.c.rows, j.down, i+1), left, right), top, left)
}

func multiplyCell(h *Engine, _ *productJob, cell product, _, _ int) { h.multiplyPrepared(&cell) }

// multiply computes p, on as many threads as it is worth.
func (e *Engine) multiply(p product) {
	p.prepare()
	e.shareProduct(&p, multiplyCell)
}

func (e *Engine) shareProduct(p *product, run func(*Engine, *productJob, product, int, int)) {
	if p.c.rows == 0 || p.c.cols == 0 {
		return
	}
	j, work := &e.product, p.work()
	threads := e.threadsFor(work / 2)
	if threads == 1 {
		j.owner = e
		run(e, j, *p, 0, 0)
		return
	}
	*j = productJob{product: *p, owner: e, run: run, grain: 4 * sets[p.c.dtype].Lanes}
	// Of the grids with a cell for each thread, take the one whose cells read the least.
	grains, least := ceilDiv(p.c.cols, j.grain), 0.0
	for across := 1; across <= min(threads, grains); across++ {
		down := min(threads/across, p.c.rows)
		height, width := float64(ceilDiv(p.c.rows, down)), float64(min(ceilDiv(grains, across)*j.grain, p.c.cols))
		cost := height*width + 16*(height+width)
		if p.byColumns {
			cost = height*width + 16*width*float64(p.c.rows)/float64(p.c.cols)
		}
		if across == 1 || cost < least || cost == least && p.c.cols > p.c.rows {
			j.down, j.across, least = down, across, cost
		}
	}
	j.byColumns = j.across > j.down
	// Smaller cells let a fast core help a slow one.
	for work/float64(j.down*j.across) > 64*mostPerTask && p.c.cols/j.across >= 8*j.grain {
		j.across *= 2
	}
	e.start(j, j.down*j.across, threads)
}

// multiplyPrepared computes p on this thread.
func (e *Engine) multiplyPrepared(p *product) {
	k := p.a.cols
	switch {
	case p.c.rows == 0 || p.c.cols == 0:
	case k == 0 && p.d.data == nil:
		p.c.clear()
	case k == 0:
		e.copyMatrix(p.c, p.d)
	case p.byDots:
		e.multiplyByDots(p)
	default:
		height := ceilDiv(p.c.rows, ceilDiv(p.c.rows*p.depth*p.c.dtype.size(), blockOfA))
		for top := 0; top < p.c.rows; top += height {
			band := p.part(top, min(top+height, p.c.rows), 0, p.c.cols)
			a, b := band.a, band.b
			for from := 0; from < k; from += p.depth {
				to := min(from+p.depth, k)
				band.a, band.b = a.colRange(from, to), b.rowRange(from, to)
				e.multiplyBlock(&band)
				band.d = band.c
			}
		}
	}
}

// multiplyHere is multiply on this thread.
func (e *Engine) multiplyHere(p product) {
	p.prepare()
	e.multiplyPrepared(&p)
}

// crowded reports whether lines a stride apart fall into few sets of a cache.
func crowded(stride int) bool { return stride != 0 && stride%1024 == 0 }

func (e *Engine) multiplyBlock(p *product) {
	set := sets[p.c.dtype]
	if crowded(p.a.step) && p.a.down == p.c.dtype.size() && p.c.cols >= 8*set.Lanes && p.a.cols > 32 {
		columns, held := e.packed(p.a.transposed())
		defer held.release()
		p.a = columns.transposed()
	}
	scattered := crowded(p.b.down) || (uintptr(p.b.data)|uintptr(p.b.down))%uintptr(set.Lanes*p.b.dtype.size()) != 0 || p.b.down > 4096
	if p.b.consecutive() && (p.c.rows < packFrom || !scattered) {
		e.tiles(p, nil)
		return
	}
	width := 4 * set.Lanes
	if set.Lanes == 8*4/p.c.dtype.size() {
		width = 6 * set.Lanes
	}
	width = max(width, 4)
	held := e.pool.take(p.b.rows * width * p.b.dtype.size())
	for left := 0; left < p.c.cols; left += width {
		q := p.part(0, p.c.rows, left, min(left+width, p.c.cols))
		panel := matrix{held.data, q.b.rows, q.b.cols, width * p.b.dtype.size(), p.b.dtype.size(), p.b.dtype}
		e.copyMatrix(panel, q.b)
		q.b = panel
		e.tiles(&q, nil)
	}
	held.release()
}

var oneTap = []kernel.Tap{{}}

// tiles covers c with the kernel's tiles. The rows of b, c and d are consecutive.
// With taps, the product is summed over a and b moved by each of them.
func (e *Engine) tiles(p *product, taps []kernel.Tap) {
	if taps == nil {
		taps = oneTap
	}
	t, size := &e.tile, p.c.dtype.size()
	t.Taps, t.TapCount, t.Depth = &taps[0], len(taps), p.a.cols
	t.ARow, t.ACol, t.BRow, t.CRow, t.DRow, t.D = p.a.down, p.a.step, p.b.down, p.c.down, 0, zeros
	store(p.c.dtype, unsafe.Pointer(&t.Alpha), p.alpha)
	families := sets[p.c.dtype].Tiles
	for col := 0; col < p.c.cols; col += t.Cols {
		for families[0].MinCols > p.c.cols-col || p.c.rows > 1 && len(families[0].ByHeight) == 1 && families[0].MaxCols > 4 {
			families = families[1:]
		}
		byHeight := families[0].ByHeight
		t.Cols, t.B = min(families[0].MaxCols, p.c.cols-col), unsafe.Add(p.b.data, col*size)
		// Tiles of nearly equal height: one short tile would have too few sums to keep the processor busy.
		count := ceilDiv(p.c.rows, len(byHeight))
		height, taller := p.c.rows/count, p.c.rows%count
		for row := 0; row < p.c.rows; {
			rows := height
			if t.Repeat = count - taller; row == 0 && taller > 0 {
				rows, t.Repeat = height+1, taller
			}
			t.A, t.C = p.a.at(row, 0), p.c.at(row, col)
			if p.d.data != nil {
				t.D, t.DRow = p.d.at(row, col), p.d.down
			}
			byHeight[rows-1](t)
			row += rows * t.Repeat
		}
	}
}
