package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/elementwise"
	"github.com/backtape/backtape/internal/kernel"
)

// Reduction is a way to reduce values to one.
type Reduction struct {
	along, partials kernel.ID
	across          elementwise.Func
}

// The reductions. Max and Min need at least one value, and pass NaN on.
var (
	Sum        = Reduction{kernel.Sum, kernel.Sum, elementwise.Add}
	SumSquares = Reduction{kernel.SumSquares, kernel.Sum, elementwise.Add}
	Max        = Reduction{kernel.Max, kernel.Max, elementwise.Maximum}
	Min        = Reduction{kernel.Min, kernel.Min, elementwise.Minimum}
)

// Sums are taken in blocks, and the blocks' sums likewise, so that rounding
// errors grow with the logarithm of the length.
const (
	blockVectors = 256 // of a row
	blockRows    = 128 // of a column
)

// Reduce returns x reduced along the given axes, which stay with length 1.
func (e *Engine) Reduce(r Reduction, x *View, axes Axes) View {
	shape := x.Reduced(axes)
	if x.Size() == 0 {
		return e.Full(x.DType, &shape, 0)
	}
	if n := x.Size(); shape.Size() == 1 && n <= blockVectors*sets[x.DType].Lanes && x.isRowMajor() { // a small loss, without the planning
		out, size := e.New(x.DType, &shape), x.DType.size()
		all := matrix{x.data, 1, n, 0, size, x.DType}
		e.rows(r.along, all, matrix{data: out.data}, all)
		return out
	}
	o := x.order()
	values := e.inOrder(x, &o)
	// Each run of reduced axes that are neighbours in memory takes one step.
	type run struct{ outer, length, inner int }
	runs := make([]run, 0, MaxRank)
	for i, outer, rest := 0, 1, x.Size(); i < x.rank; {
		length := 1
		for ; i < x.rank && (axes.Has(int(o[i])) || x.dims[o[i]] == 1); i++ {
			length *= x.dims[o[i]]
		}
		if length > 1 {
			rest /= length
			runs = append(runs, run{outer, length, rest / outer})
		}
		for ; i < x.rank && !axes.Has(int(o[i])); i++ {
			outer *= x.dims[o[i]]
		}
	}
	// The outermost goes first, having the longest rows, unless the innermost is long rows itself.
	if last := len(runs) - 1; last > 0 && runs[last].inner == 1 && runs[last].length >= 4*sets[x.DType].Lanes {
		length := runs[last].length
		values, r.along, runs = e.reduceMiddle(r, &values, x.Size()/length, length, 1), r.partials, runs[:last]
		for i := range runs {
			runs[i].inner /= length
		}
	}
	for _, step := range runs {
		values, r.along = e.reduceMiddle(r, &values, step.outer, step.length, step.inner), r.partials
	}
	if r.along != r.partials {
		values = e.squared(&values)
	}
	values.Shape = shape
	values.pack(&o)
	return values
}

// squared returns the squares of v, and releases v.
func (e *Engine) squared(v *View) View {
	defer v.Release()
	return e.Apply(elementwise.Square, &v.Shape, v)
}

// reduceMiddle reduces dense values, read as [outer, length, inner], and releases them.
func (e *Engine) reduceMiddle(r Reduction, dense *View, outer, length, inner int) View {
	x := *dense
	if inner > 1 && r.along != r.partials {
		x = e.squared(&x)
	}
	x.Shape = Shape{3, [MaxRank]int{outer, length, inner}}
	x.pack(&rowMajor)
	// Rows shorter than a vector are first taken several at a time, as one.
	if lanes := sets[x.DType].Lanes; inner > 1 && inner < lanes && length >= 64*lanes && length%lanes == 0 {
		x = x.as(outer, length/lanes, lanes*inner)
		e.shorten(r, &x)
		x = x.as(outer, lanes, inner)
	}
	e.shorten(r, &x)
	return x
}

// shorten replaces x by the reduction of its middle axis.
func (e *Engine) shorten(r Reduction, x *View) {
	for ; x.dims[1] > 1; r.along = r.partials {
		var shorter View
		if x.dims[2] == 1 {
			shorter = e.reduceAlongRows(r.along, x)
		} else {
			shorter = e.reduceDownColumns(r.across, x)
		}
		x.Release()
		*x = shorter
	}
}

func (e *Engine) reduceAlongRows(id kernel.ID, x *View) View {
	d, outer, length := x.DType, x.dims[0], x.dims[1]
	size, block := d.size(), blockVectors*sets[d].Lanes
	out := e.newOf(d, outer, ceilDiv(length, block), 1)
	in := matrix{x.data, outer, length, length * size, size, d}
	sums := matrix{out.data, outer, out.dims[1], out.dims[1] * size, size, d}
	whole := length / block
	if rest := in.colRange(whole*block, length); rest.cols > 0 {
		e.allRows(id, 1+32/float64(rest.cols), rest, sums.colRange(whole, whole+1), rest)
	}
	if whole > 0 {
		blocks := View{Shape: Shape{3, [MaxRank]int{outer, whole, block}}, strides: [MaxRank]int{length, block, 1}, data: x.data, DType: d}
		targets := out.Slice(1, 0, whole, 1)
		l := e.plan(&blocks, &targets)
		l.operand[0], l.operand[1], l.grain = l.operand[1], l.operand[0], block
		l.runKernel(id, 1)
	}
	return out
}

var ones = [...]View{Wrap([]float32{1}, Shape{}), Wrap([]float64{1}, Shape{})}

// rowOfOnes is what a matrix is multiplied by to sum its columns.
func rowOfOnes(d DType, length int) matrix {
	return matrix{data: ones[d].data, rows: 1, cols: length, dtype: d}
}

func (e *Engine) reduceDownColumns(f elementwise.Func, x *View) View {
	outer, length, inner := x.around(1)
	blocks := ceilDiv(length, blockRows)
	out := e.newOf(x.DType, outer, blocks, inner)
	j := columnJob{f: f, in: x.matrix(), out: out.matrix(), owner: e, pieces: outer * blocks}
	work := float64(x.Size() * x.DType.size())
	if threads := e.threadsFor(work); threads > 1 {
		j.stripes = min(ceilDiv(threads, j.pieces), ceilDiv(inner, 64))
		j.tasks = tasksFor(j.pieces*j.stripes, work, threads)
		e.columns = j
		e.start(&e.columns, j.tasks, threads)
	} else {
		j.stripes = 1
		j.reduce(e, 0, j.pieces)
	}
	return out
}

// columnJob reduces blocks of rows, of dense matrices that follow one another.
type columnJob struct {
	owner                  *Engine
	f                      elementwise.Func
	in, out                matrix
	pieces, stripes, tasks int
}

func (j *columnJob) Run(thread, task int) {
	n := j.pieces * j.stripes
	j.reduce(j.owner.helpers[thread], part(n, j.tasks, task), part(n, j.tasks, task+1))
}

func (j *columnJob) reduce(h *Engine, from, to int) {
	for i := from; i < to; i++ {
		piece, stripe := i/j.stripes, i%j.stripes
		first := piece % j.out.rows * blockRows
		in, out := j.in, j.out.repeated(1)
		in.data, in.rows = unsafe.Add(in.data, (piece/j.out.rows*in.rows+first)*in.down), min(blockRows, in.rows-first)
		out.data = unsafe.Add(out.data, piece*out.cols*out.step)
		left, right := part(in.cols, j.stripes, stripe), part(in.cols, j.stripes, stripe+1)
		if in, out = in.colRange(left, right), out.colRange(left, right); j.f == elementwise.Add {
			h.tiles(&product{c: out, a: rowOfOnes(in.dtype, in.rows), b: in, alpha: 1}, nil)
			continue
		}
		h.copyMatrix(out, in)
		h.rows(kernel.Forward(j.f), in, out, out, in) // the first row again changes no maximum or minimum
	}
}

// SumTo undoes broadcasting: it sums x down to a shape that broadcasts to x's.
func (e *Engine) SumTo(x *View, shape *Shape) View {
	if x.rank == 2 && shape.rank == 1 && shape.dims[0] == x.dims[1] && x.dims[0] <= blockRows && x.Size() > 0 && x.Size() < leastShare/4 {
		if rows := x.matrix(); rows.consecutive() { // the bias of a small layer, without Reduce's planning
			sum := e.New(x.DType, shape)
			e.tiles(&product{c: sum.matrix(), a: rowOfOnes(x.DType, rows.rows), b: rows, alpha: 1}, nil)
			return sum
		}
	}
	sum := e.Reduce(Sum, x, BroadcastAxes(shape, &x.Shape))
	defer sum.Release()
	return e.Reshape(&sum, shape)
}

// BroadcastAxes returns the axes of wide along which narrow is repeated.
func BroadcastAxes(narrow, wide *Shape) (axes Axes) {
	for axis, n := range wide.Dims() {
		if own := axis - wide.rank + narrow.rank; own < 0 || narrow.dims[own] != n {
			axes |= 1 << axis
		}
	}
	return axes
}
