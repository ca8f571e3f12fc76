package backend

import (
	"time"

	"github.com/backtape/backtape/internal/kernel"
)

// MatMul returns the products of the last two axes of a and b, whose other axes
// broadcast to those of shape.
func (e *Engine) MatMul(a, b *View, shape *Shape) View {
	out := e.New(a.DType, shape)
	if b.rank == 2 {
		rows := e.asRows(a)
		e.multiply(&product{c: out.denseRows(), a: rows.matrix(), b: b.matrix(), alpha: 1})
		rows.Release()
	} else {
		e.multiplyBatch(out, a, b)
	}
	return out
}

func (e *Engine) multiplyBatch(c View, a, b *View) {
	last := c.rank - 1
	aShape, bShape := c.With(last, a.Dim(-1)), c.With(last-1, b.Dim(-2))
	left, right := a.BroadcastTo(&aShape), b.BroadcastTo(&bShape)
	at := func(i int) product {
		return product{c: c.matrixAt(i), a: left.matrixAt(i), b: right.matrixAt(i), alpha: 1}
	}
	if c.Size() == 0 {
		return
	}
	count, first := productOf(c.dims[:last-1]), at(0)
	between := func(v *View) int { return v.strides[last-2] * v.DType.size() }
	each := func(h *Engine, from, to int) {
		for i := from; i < to; {
			// Along the last batch axis, only the addresses change, so small products are prepared once.
			p, end := at(i), min(to, roundUp(i+1, c.dims[last-2]))
			small := p.work() < leastShare && p.a.cols > 0 && p.c.cols > 1
			if small {
				p.prepare()
			}
			for i++; small && i < end; i++ {
				h.multiplyPrepared(&p)
				p.advance(between(&c), between(&left), between(&right), 0)
			}
			h.multiply(&p)
		}
	}
	// A few large products would share out unevenly, so the threads divide each one.
	const few, setupWork = 16, 4096
	if work := first.work(); count < few && work > mostPerTask {
		each(e, 0, count)
	} else {
		e.split(count, work+setupWork, each)
	}
}

// FMAPeak measures the multiply-add rate of some threads, in GFLOP/s, as the
// ceiling for benchmarks. It is 0 for the portable kernels.
func FMAPeak(d DType, threads int) float64 {
	set := sets[d]
	if set.Peak == nil {
		return 0
	}
	const rounds, calls = 20000, 16
	e, best := &Engine{Threads: threads}, time.Hour
	for range 50 {
		began := time.Now()
		e.split(threads, mostPerTask, func(h *Engine, from, to int) {
			for range calls * (to - from) {
				h.tile.Depth = rounds
				set.Peak(&h.tile)
			}
		})
		best = min(best, time.Since(began))
	}
	return 2 * float64(threads*set.Lanes) * kernel.PeakChains * rounds * calls / float64(best.Nanoseconds())
}
