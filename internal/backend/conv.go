package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/kernel"
)

// A convolution relates images x, weights [filters, channels/groups, rows,
// columns] and outputs y. Each of the three functions here computes one from
// the other two, and they are each other's gradients. Their Ints are a Geometry.

type convolution struct {
	*window
	channels, filters int // in one group
}

func (c *convolution) taps() int { return c.Size[0] * c.Size[1] }

// rowWork is the work of one row of y, for one group.
func (c *convolution) rowWork() float64 {
	return float64(max(c.filters, 4)*c.channels*c.taps()) * float64(c.Out[1]*c.batch*c.dtype.size()) * workPerMultiply
}

// weights returns a group's filters by channels, at the window's first tap.
func (c *convolution) weights(w *View, group int) matrix {
	step := c.taps() * c.dtype.size()
	return matrix{w.data, c.Groups * c.filters, c.channels, c.channels * step, step, c.dtype}.rowRange(group*c.filters, (group+1)*c.filters)
}

// ofGroup returns one group's runs in a row of images.
func (c *convolution) ofGroup(m matrix, row, group, count int) matrix {
	first := (row*c.Groups + group) * count
	return m.rowRange(first, first+count)
}

func distance(from, to matrix) int { return int(uintptr(to.data) - uintptr(from.data)) }

// Conv computes y. Inputs: x, weights, bias.
func Conv(f *Frame) {
	const chunk = 2048 // elements of a run, so that a single row is still shared among threads
	e, x := f.Engine, f.Inputs[0].View
	weights := e.rowMajor(f.Inputs[1].View)
	defer weights.Release()
	c := &convolution{window: newWindow(f, x), channels: weights.dims[1]}
	c.filters = weights.dims[0] / c.Groups
	f.SetOutput(c.images(e, weights.dims[0], c.Out))
	if f.Output.Size() == 0 {
		return
	}
	spread, held := c.spreadAll(e, x)
	defer held.release()
	bias, heldBias := c.biasPanel(e, f.Inputs[2].View)
	defer heldBias.release()
	y := runs(&f.Output)
	chunks := ceilDiv(y.cols, chunk)
	e.split(c.Out[0]*c.Groups*chunks, c.rowWork()/float64(chunks), func(h *Engine, from, to int) {
		for item := from; item < to; item++ {
			row, group, left := item/chunks/c.Groups, item/chunks%c.Groups, item%chunks*chunk
			p := product{c: c.ofGroup(y, row, group, c.filters).colRange(left, min(left+chunk, y.cols)), a: c.weights(&weights, group), d: c.ofGroup(bias, 0, group, c.filters), alpha: 1}
			h.taps = h.taps[:0]
			for i := range c.Size[0] {
				source, ok := c.source(row, i)
				for k := 0; ok && c.channels > 0 && k < c.Size[1]; k++ {
					b := c.tap(c.ofGroup(spread, source, group, c.channels), k).colRange(left, left+p.c.cols)
					if len(h.taps) == 0 {
						p.b = b
					}
					h.taps = append(h.taps, kernel.Tap{A: (i*c.Size[1] + k) * c.dtype.size(), B: distance(p.b, b)})
				}
			}
			if len(h.taps) == 0 {
				h.copyMatrix(p.c, p.d)
			} else {
				h.tiles(&p, h.taps)
			}
		}
	})
}

// biasPanel repeats each filter's bias across the widest tile. Its step is 0, so every tile reads it.
func (c *convolution) biasPanel(e *Engine, bias *View) (matrix, *block) {
	bytes := widestTile
	if c.filters > 1 {
		bytes = widestTallTile
	}
	panel, held := e.scratch(c.dtype, c.Groups*c.filters, bytes/c.dtype.size())
	column := bias.matrix().transposed()
	column.step = 0
	e.copyMatrix(panel, column)
	panel.step = 0
	return panel, held
}

// ConvImages computes x, which is the transposed convolution. Inputs: y, weights.
func ConvImages(f *Frame) {
	const band = 48 // channels
	e := f.Engine
	outputs, weights := e.inOrder(f.Inputs[0].View, &planar), e.rowMajor(f.Inputs[1].View)
	defer outputs.Release()
	defer weights.Release()
	c := &convolution{window: newWindow(f, &outputs), channels: weights.dims[1]}
	c.filters = weights.dims[0] / c.Groups
	f.SetOutput(c.images(e, c.channels*c.Groups, c.In))
	if f.Output.Size() == 0 {
		return
	}
	x, y, bands := runs(&f.Output), runs(&outputs), ceilDiv(c.channels, band)
	if crowded(c.filters*c.Size[0], y.down) {
		var held *block
		y, held = e.packed(y)
		defer held.release()
	}
	e.split(c.In[0]*c.Groups*bands, c.rowWork()/float64(bands*c.Stride[0]), func(h *Engine, from, to int) {
		scratch, held := h.scratch(c.dtype, min(band, c.channels), c.spreadLength())
		for item := from; item < to; item++ {
			row, group := item/bands/c.Groups, item/bands%c.Groups
			top, bottom := part(c.channels, bands, item%bands), part(c.channels, bands, item%bands+1)
			plain, spread := c.ofGroup(x, row, group, c.channels).rowRange(top, bottom), scratch.rowRange(0, bottom-top)
			if c.spreadIsPlain() {
				spread = plain
			}
			spread.clear()
			c.addRow(h, spread, c.weights(&weights, group).transposed().rowRange(top, bottom), y, row, group)
			if !c.spreadIsPlain() {
				c.unspread(h, plain, spread)
			}
		}
		held.release()
	})
}

// addRow adds to one spread row of x what each tap gives it.
func (c *convolution) addRow(h *Engine, spread, weights, y matrix, row, group int) {
	h.taps = h.taps[:0]
	for i := range c.Size[0] {
		if out, ok := c.reader(row, i); ok && c.filters > 0 {
			h.taps = append(h.taps, kernel.Tap{A: i * c.Size[1] * c.dtype.size(), B: distance(y, c.ofGroup(y, out, group, c.filters))})
		}
	}
	for k := 0; len(h.taps) > 0 && k < c.Size[1]; k++ {
		p := product{c: c.tap(spread, k), a: weights, b: y, alpha: 1}
		p.a.data, p.d = unsafe.Add(weights.data, k*c.dtype.size()), p.c
		h.tiles(&p, h.taps)
	}
}

// ConvWeights computes the weights' gradient. Inputs: x, y.
func ConvWeights(f *Frame) {
	const band = 32 // filters
	e, x := f.Engine, f.Inputs[0].View
	outputs := e.inOrder(f.Inputs[1].View, &planar)
	defer outputs.Release()
	c := &convolution{window: newWindow(f, x)}
	c.channels, c.filters = x.dims[1]/c.Groups, outputs.dims[1]/c.Groups
	f.SetOutput(e.newOf(c.dtype, outputs.dims[1], c.channels, c.Size[0], c.Size[1]))
	if f.Output.Size() == 0 || outputs.Size() == 0 {
		e.Fill(&f.Output, 0)
		return
	}
	spread, held := c.spreadAll(e, x)
	defer held.release()

	// The sum over positions is cut into patches that fit the cache, and runs of
	// patches go to separate partial sums as far as those stay small.
	y, size := runs(&outputs), f.Output.Size()
	patch := min(max(640<<10/((min(c.filters, band)+c.channels)*c.dtype.size()), 1024), 8192)
	across := ceilDiv(y.cols, patch)
	down := min(roundUp(ceilDiv(c.Out[0], max(patch/y.cols, 1)), 2), c.Out[0])
	bands, parts := ceilDiv(c.filters, band), min(down*across, max(64<<10/size, 1), 16)
	if parts == 1 && bands*c.Groups == 1 {
		parts = min(down*across, 2)
	}
	partials := e.newOf(Float64, parts, size)
	defer partials.Release()
	sums, filterSize := elements[float64](&partials), c.channels*c.taps()
	e.split(parts*c.Groups*bands, c.rowWork()*float64(c.Out[0])/float64(parts*bands), func(h *Engine, from, to int) {
		for item := from; item < to; item++ {
			p, group := item/bands/c.Groups, item/bands%c.Groups
			top, bottom := part(c.filters, bands, item%bands), part(c.filters, bands, item%bands+1)
			own := sums[p*size+(group*c.filters+top)*filterSize:][:(bottom-top)*filterSize]
			clear(own)
			for i := part(down*across, parts, p); i < part(down*across, parts, p+1); i++ {
				left := i % across * patch
				c.addPatch(h, own, spread, y, convPatch{group, top, bottom, part(c.Out[0], down, i/across), part(c.Out[0], down, i/across+1), left, min(patch, y.cols-left)})
			}
		}
	})
	total, flat := e.Reduce(Sum, &partials, 1<<0), f.Output.as(1, size)
	e.Copy(&flat, &total)
	total.Release()
}

// convPatch is some filters of a group, some rows of y, and a stretch of their runs.
type convPatch struct{ group, top, bottom, firstRow, endRow, left, length int }

func (c *convolution) addPatch(h *Engine, sums []float64, spread, y matrix, p convPatch) {
	for i := range c.Size[0] {
		first, rows := 0, 0
		for row := p.endRow - 1; row >= p.firstRow; row-- {
			if _, ok := c.source(row, i); ok {
				first, rows = row, rows+1
			}
		}
		if rows == 0 {
			continue
		}
		source, _ := c.source(first, i)
		filters, channels := c.ofGroup(y, first, p.group, c.filters), c.ofGroup(spread, source, p.group, c.channels)
		h.taps = h.taps[:0] // where each channel and column is in a filter, and in x
		for k := range c.Size[1] {
			h.taps = append(h.taps, kernel.Tap{A: i*c.Size[1] + k, B: distance(channels, c.tap(channels, k)) + p.left*y.step})
		}
		for j := range (c.channels - 1) * c.Size[1] {
			h.taps = append(h.taps, kernel.Tap{A: h.taps[j].A + c.taps(), B: h.taps[j].B + channels.down})
		}
		taps, filterSize := h.taps, c.channels*c.taps()
		a := dotPanel{p.bottom - p.top, func(f int) unsafe.Pointer { return filters.at(p.top+f, p.left) }, c.Groups * c.filters * y.down}
		b := dotPanel{len(taps), func(j int) unsafe.Pointer { return unsafe.Add(channels.data, taps[j].B) }, c.Stride[0] * c.Groups * c.channels * spread.down}
		h.dots(c.dtype, a, b, rows, p.length, func(f, j int, sum float64) { sums[f*filterSize+taps[j].A] += sum })
	}
}
