package backend

// Convolution and pooling store images by row, channel, column and, innermost,
// image. One channel's row of the whole batch is then a long run of consecutive
// elements, however few the channels, and a window's tap is that run moved by a
// few columns. So the tiles read images in place, with no im2col buffer.
var planar = order{2, 1, 3, 0}

// Geometry is how a window moves over images, by row and then by column.
type Geometry struct {
	In, Out, Size, Stride, Padding, Dilation [2]int
	Groups                                   int
}

// Ints returns g as an op's settings.
func (g *Geometry) Ints() []int {
	ints := make([]int, 0, 13)
	for _, pair := range g.pairs() {
		ints = append(ints, pair[0], pair[1])
	}
	return append(ints, g.Groups)
}

func (g *Geometry) pairs() [6]*[2]int {
	return [...]*[2]int{&g.In, &g.Out, &g.Size, &g.Stride, &g.Padding, &g.Dilation}
}

// GeometryOf reverses Ints.
func GeometryOf(ints []int) (g Geometry) {
	for i, pair := range g.pairs() {
		*pair = [2]int(ints[2*i:])
	}
	g.Groups = ints[12]
	return g
}

// window is a Geometry for a batch.
//
// A spread row is one channel's row with its padding, dealt into one phase for
// each step of the stride, so that what a tap reads is consecutive.
type window struct {
	Geometry
	dtype      DType
	batch      int
	phaseWidth int // in columns
}

func newWindow(f *Frame, images *View) *window {
	w := &window{Geometry: GeometryOf(f.Ints), dtype: images.DType, batch: images.dims[0]}
	w.phaseWidth = ceilDiv(w.In[1]+2*w.Padding[1], w.Stride[1])
	return w
}

func (w *window) images(e *Engine, channels int, extent [2]int) View {
	shape := ShapeOf(w.batch, channels, extent[0], extent[1])
	return e.newIn(w.dtype, &shape, &planar)
}

// runs returns a planar view's rows of channels, one after another, as a matrix.
func runs(v *View) matrix {
	size, cols := v.DType.size(), v.dims[0]*v.dims[3]
	return matrix{v.data, v.dims[2] * v.dims[1], cols, cols * size, size, v.DType}
}

// spreadIsPlain reports whether a spread row is just the row.
func (w *window) spreadIsPlain() bool { return w.Stride[1] == 1 && w.Padding[1] == 0 }

func (w *window) spreadLength() int {
	shape := ShapeOf(w.Stride[1], w.phaseWidth, w.batch)
	return shape.Size()
}

// tap returns the part of spread rows that column k of the window reads.
func (w *window) tap(spread matrix, k int) matrix {
	column := k * w.Dilation[1]
	start := (column%w.Stride[1]*w.phaseWidth + column/w.Stride[1]) * w.batch
	return spread.colRange(start, start+w.Out[1]*w.batch)
}

// source returns the input row that row k of the window reads for an output row, if it is not padding.
func (w *window) source(out, k int) (row int, ok bool) {
	row = out*w.Stride[0] - w.Padding[0] + k*w.Dilation[0]
	return row, row >= 0 && row < w.In[0]
}

// reader is the reverse of source.
func (w *window) reader(row, k int) (out int, ok bool) {
	moved := row + w.Padding[0] - k*w.Dilation[0]
	out = moved / w.Stride[0]
	return out, moved >= 0 && moved%w.Stride[0] == 0 && out < w.Out[0]
}

// eachPhase pairs the columns of plain rows with their places in spread rows.
func (w *window) eachPhase(plain, spread matrix, visit func(plain, spread View)) {
	columns := func(m matrix, count int) View {
		return View{Shape: Shape{3, [MaxRank]int{m.rows, count, w.batch}}, strides: [MaxRank]int{m.down / m.step, w.batch, 1}, data: m.data, DType: m.dtype}
	}
	stride, from, to := w.Stride[1], columns(plain, w.In[1]), columns(spread, w.Stride[1]*w.phaseWidth)
	for first := range min(stride, w.In[1]) {
		count, padded := ceilDiv(w.In[1]-first, stride), first+w.Padding[1]
		visit(from.Slice(1, first, count, stride), to.Slice(1, padded%stride*w.phaseWidth+padded/stride, count, 1))
	}
}

func (w *window) spread(e *Engine, dst, plain matrix, padding float64) {
	if w.Padding[1] > 0 {
		whole := dst.view()
		e.Fill(&whole, padding)
	}
	w.eachPhase(plain, dst, func(plain, spread View) { e.Copy(&spread, &plain) })
}

func (w *window) unspread(e *Engine, dst, spread matrix) {
	w.eachPhase(dst, spread, func(plain, spread View) { e.Copy(&plain, &spread) })
}

// spreadAll returns all of x as spread rows, and the block to release, which may be nil.
func (w *window) spreadAll(e *Engine, x *View) (matrix, *block) {
	images := e.inOrder(x, &planar)
	plain := runs(&images)
	if w.spreadIsPlain() && !crowded(x.dims[1]*w.Size[0], plain.down) {
		return plain, images.block
	}
	defer images.Release()
	spread, held := e.scratch(w.dtype, plain.rows, w.spreadLength())
	e.split(plain.rows, float64(2*spread.down), func(h *Engine, from, to int) {
		w.spread(h, spread.rowRange(from, to), plain.rowRange(from, to), 0)
	})
	return spread, held
}
