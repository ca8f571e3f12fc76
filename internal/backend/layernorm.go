package backend

import "github.com/backtape/backtape/internal/kernel"

// LayerNorm normalises the last axis. Inputs: x, weight, bias. Floats: 1 to
// subtract the mean or 0 not to, and ε.
func LayerNorm(f *Frame) {
	e, x := f.Engine, f.Inputs[0].View
	f.SetOutput(e.New(x.DType, &x.Shape))
	out := f.Output.denseRows()
	rows, statistics := e.consecutiveRows(x), e.newOf(x.DType, out.rows, 3)
	weight, bias := e.vector(f.Inputs[1].View, out.cols), e.vector(f.Inputs[2].View, out.cols)
	e.setScalars(x.DType, float64(out.cols), f.Floats[0], f.Floats[1])
	e.allRows(kernel.LayerNorm, 3+256/float64(out.cols), out, out, rows.matrix(), statistics.matrix(), weight.matrix(), bias.matrix())
	f.keep(rows)
	f.keep(statistics)
	f.keep(weight)
	bias.Release()
}

// LayerNormBackward is the gradient of LayerNorm.
func LayerNormBackward(f *Frame) {
	e, d := f.Engine, f.Output.DType
	gradient := e.consecutiveRows(f.OutputGrad)
	x, statistics, weight, g := f.Saved[0].matrix(), f.Saved[1].matrix(), f.Saved[2].matrix(), gradient.matrix()
	// A residual connection has usually left a gradient here, to add to in the same pass.
	var result View
	inPlace := f.Inputs[0].Grad != nil && !f.Inputs[0].Grad.Empty()
	if inPlace {
		result = *f.Inputs[0].Grad.Writable(e, f.Inputs[0].View)
	} else {
		result = e.New(d, &f.Output.Shape)
	}
	// Each band of rows has its own sums for the weight and the bias, and a row of zeros.
	// Bands have at least 64 rows, to repay that, and there are about 256 at most.
	bands := ceilDiv(x.rows, max(64, x.rows/256))
	partials := e.newOf(d, bands, 3, x.cols)
	dx, sums, centre := result.denseRows(), partials.denseRows(), f.Floats[0]
	e.split(bands, float64(5*x.rows/max(bands, 1)*x.cols*d.size()), func(h *Engine, from, to int) {
		h.setScalars(d, float64(x.cols), centre)
		for band := from; band < to; band++ {
			top, bottom := part(x.rows, bands, band), part(x.rows, bands, band+1)
			sums.rowRange(3*band, 3*band+3).clear()
			own := func(i int) matrix { return sums.rowRange(3*band+i, sums.rows).repeated(1) }
			out, addend := dx.rowRange(top, bottom), own(2)
			if inPlace {
				addend = out
			}
			h.rows(kernel.LayerNormBackward, out, out, x.rowRange(top, bottom), statistics.rowRange(top, bottom), weight, g.rowRange(top, bottom), own(0), own(1), addend)
		}
	})
	if !inPlace {
		f.give(0, result)
	}
	totals := e.Reduce(Sum, &partials, 1<<0)
	for i := range 2 {
		total := totals.Slice(1, i, 1, 1)
		f.give(1+i, *total.Retain())
	}
	totals.Release()
	partials.Release()
	gradient.Release()
}
