package backend

const (
	halveFrom     = 128     // the least depth that repays adding two halves
	cachedWeights = 4 << 20 // the most bytes of weights that partly stay with a core from step to step
	readCost      = 16      // of bringing in a row of a or a column of b, in elements of c
	narrowestCell = 1024    // columns; each cell reads its rows of a from memory again
	largestCell   = 64 * mostPerTask
)

// productJob shares a product among threads, as a grid of cells over c.
type productJob struct {
	product
	// With two halves, each covers half the depth, and the second is summed apart.
	second       product
	owner        *Engine
	down, across int
	columnsFirst bool
	grain        int // of columns
	// run computes one cell, whose corner is at a row and column of c.
	run func(h *Engine, j *productJob, cell *product, row, col int)
}

func (j *productJob) Run(thread, task int) {
	h, cells := j.owner.helpers[thread], j.down*j.across
	if h.cell = j.product; task >= cells {
		h.cell, task = j.second, task-cells
	}
	i, k := task/j.across, task%j.across
	if j.columnsFirst {
		i, k = task%j.down, task/j.down
	}
	grains := ceilDiv(j.c.cols, j.grain)
	top, left := part(j.c.rows, j.down, i), part(grains, j.across, k)*j.grain
	h.cell.narrow(top, part(j.c.rows, j.down, i+1), left, min(part(grains, j.across, k+1)*j.grain, j.c.cols))
	j.run(h, j, &h.cell, top, left)
}

func multiplyCell(h *Engine, _ *productJob, cell *product, _, _ int) { h.multiplyPrepared(cell) }

// multiply computes p, on as many threads as it is worth.
func (e *Engine) multiply(p *product) {
	p.prepare()
	switch work := p.work(); {
	case work < 4*leastShare:
		e.multiplyPrepared(p)
	case p.halvesWell():
		e.multiplyInHalves(p)
	default:
		e.shareProduct(p, nil, multiplyCell)
	}
}

// halvesWell reports whether to halve the depth, so that each core reads only the
// rows of b that it wrote and they exchange just c. That pays when b is weights
// that stay in cache and outweigh the batch, and when the depth is a large batch.
// Dividing weights by columns instead would interleave the cores' cache lines,
// and each core's prefetcher would keep taking the other's.
func (p *product) halvesWell() bool {
	k, size := p.a.cols, p.c.dtype.size()
	overBatch := p.a.down == size && !p.a.consecutive() && k > max(p.c.rows, p.c.cols)
	overWeights := k >= 4*p.c.rows && p.b.rows*p.b.cols*size <= cachedWeights
	return p.b.consecutive() && !p.byDots && !p.byRows && k >= halveFrom && (overBatch || overWeights)
}

func (e *Engine) multiplyInHalves(p *product) {
	k := p.a.cols
	middle := k / 2
	sums, held := e.scratch(p.c.dtype, p.c.rows, p.c.cols)
	first, second := *p, product{c: sums, a: p.a.colRange(middle, k), b: p.b.rowRange(middle, k), alpha: p.alpha}
	first.a, first.b = p.a.colRange(0, middle), p.b.rowRange(0, middle)
	first.depth = ceilDiv(k-middle, ceilDiv(k-middle, p.depth))
	second.depth = first.depth
	e.shareProduct(&first, &second, multiplyCell)
	e.allRows(addKernel, 2, p.c, p.c, p.c, sums)
	held.release()
}

// shareProduct runs a prepared product, and a second of the same shape if that is not nil.
func (e *Engine) shareProduct(p, second *product, run func(*Engine, *productJob, *product, int, int)) {
	if p.c.rows == 0 || p.c.cols == 0 {
		return
	}
	j, work, halves := &e.product, p.work(), 1
	j.product, j.owner, j.run, j.grain = *p, e, run, 4*sets[p.c.dtype].Lanes
	if second != nil {
		j.second, halves = *second, 2
	}
	threads := e.threadsFor(work * float64(halves) / 2)
	if j.down, j.across = 1, 1; threads == 1 {
		if run(e, j, &j.product, 0, 0); second != nil {
			run(e, j, &j.second, 0, 0)
		}
		return
	}
	// Of the grids with a cell for each thread, take the one whose cells read the least.
	cells, grains, least := ceilDiv(threads, halves), ceilDiv(p.c.cols, j.grain), 0.0
	for across := 1; across <= min(cells, grains); across++ {
		down := min(cells/across, p.c.rows)
		height, width := float64(ceilDiv(p.c.rows, down)), float64(min(ceilDiv(grains, across)*j.grain, p.c.cols))
		cost := height*width + readCost*(height+width)
		if p.byRows {
			cost = height*width + readCost*height*float64(across*across)
		}
		if across == 1 || cost < least {
			j.down, j.across, least = down, across, cost
		}
	}
	j.columnsFirst = j.across > j.down
	// Smaller cells let a fast core help a slow one.
	for work/float64(j.down*j.across) > largestCell && p.c.cols/j.across >= 2*narrowestCell {
		j.across *= 2
	}
	e.start(j, halves*j.down*j.across, threads)
}
