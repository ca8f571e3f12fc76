package backend

import (
	"math"

	"github.com/backtape/backtape/internal/elementwise"
	"github.com/backtape/backtape/internal/kernel"
)

// Pooling takes images, and its Ints are a Geometry. Every window holds at least one pixel.

// MaxPool computes the largest value of each window.
func MaxPool(f *Frame) {
	e, x := f.Engine, f.Inputs[0].View
	w := newWindow(f, x)
	choices := w.images(e, x.dims[1], w.Out)
	chosen := runs(&choices)
	w.pool(f, math.Inf(-1), func(h *Engine, best, values matrix, at, tap int, first bool) {
		own := chosen.rowRange(at, at+best.rows)
		old, oldTap := best, own
		if h.setScalars(w.dtype, float64(tap)); first {
			old, oldTap = values, matrix{data: h.scalar(0), dtype: w.dtype}
		}
		h.rows(kernel.MaxPool, best, best, own, old, oldTap, values)
	})
	f.keep(choices)
}

// MaxPoolBackward is the gradient of MaxPool.
func MaxPoolBackward(f *Frame) {
	w, chosen := newWindow(f, f.Inputs[0].View), runs(&f.Saved[0])
	w.unpool(f, func(h *Engine, dx, dy matrix, at, tap int) {
		h.setScalars(w.dtype, float64(tap))
		h.rows(kernel.MaxPoolBackward, dx, dx, dx, dy, chosen.rowRange(at, at+dy.rows))
	})
}

var addKernel = kernel.Forward(elementwise.Add)

// SumPool computes the sum of each window.
func SumPool(f *Frame) {
	newWindow(f, f.Inputs[0].View).pool(f, 0, func(h *Engine, sum, values matrix, _, _ int, first bool) {
		old := sum
		if first {
			old = zeroMatrix(sum)
		}
		h.rows(addKernel, sum, sum, old, values)
	})
}

// SumPoolBackward is the gradient of SumPool.
func SumPoolBackward(f *Frame) {
	newWindow(f, f.Inputs[0].View).unpool(f, func(h *Engine, dx, dy matrix, _, _ int) { h.rows(addKernel, dx, dx, dx, dy) })
}

// eachBand shares out the rows of some images, a few channels at a time so that
// they and a scratch of spread rows stay in the first-level cache.
func (w *window) eachBand(e *Engine, rows, channels int, cost float64, run func(h *Engine, scratch matrix, row, first int)) {
	if w.batch == 0 || channels == 0 {
		return
	}
	bytes := w.spreadLength() * w.dtype.size()
	bands := ceilDiv(channels, max(16<<10/bytes, 1))
	e.split(rows*bands, cost*float64(bytes*channels/bands), func(h *Engine, from, to int) {
		scratch, held := h.scratch(w.dtype, ceilDiv(channels, bands), w.spreadLength())
		for item := from; item < to; item++ {
			first := part(channels, bands, item%bands)
			run(h, scratch.rowRange(0, part(channels, bands, item%bands+1)-first), item/bands, first)
		}
		held.release()
	})
}

// pool calls fold for each tap, with the output's runs from the one numbered at.
func (w *window) pool(f *Frame, padding float64, fold func(h *Engine, out, values matrix, at, tap int, first bool)) {
	images := f.Engine.inOrder(f.Inputs[0].View, &planar)
	channels := images.dims[1]
	f.SetOutput(w.images(f.Engine, channels, w.Out))
	x, y := runs(&images), runs(&f.Output)
	w.eachBand(f.Engine, w.Out[0], channels, float64(3*w.Size[0]), func(h *Engine, spread matrix, row, channel int) {
		at, first := row*channels+channel, true
		for i := range w.Size[0] {
			source, ok := w.source(row, i)
			if !ok {
				continue
			}
			w.spread(h, spread, x.rowRange(source*channels+channel, source*channels+channel+spread.rows), padding)
			for k := range w.Size[1] {
				fold(h, y.rowRange(at, at+spread.rows), w.tap(spread, k), at, i*w.Size[1]+k, first)
				first = false
			}
		}
	})
	images.Release()
}

// unpool calls add for each tap, with the output gradient's runs from the one numbered at.
func (w *window) unpool(f *Frame, add func(h *Engine, dx, dy matrix, at, tap int)) {
	gradient := f.Engine.inOrder(f.OutputGrad, &planar)
	channels := gradient.dims[1]
	result := w.images(f.Engine, channels, w.In)
	dx, dy := runs(&result), runs(&gradient)
	w.eachBand(f.Engine, w.In[0], channels, 4, func(h *Engine, spread matrix, row, channel int) {
		spread.clear()
		for i := range w.Size[0] {
			out, ok := w.reader(row, i)
			for k, at := 0, out*channels+channel; ok && k < w.Size[1]; k++ {
				add(h, w.tap(spread, k), dy.rowRange(at, at+spread.rows), at, i*w.Size[1]+k)
			}
		}
		w.unspread(h, dx.rowRange(row*channels+channel, row*channels+channel+spread.rows), spread)
	})
	gradient.Release()
	f.give(0, result)
}
