package autodiff

import (
	"math"
	"math/bits"

	"github.com/backtape/backtape/internal/backend"
	ew "github.com/backtape/backtape/internal/elementwise"
)

// Reducer has a Tensor's reductions, and leaves the reduced axes with length 1
// so that the result broadcasts against the Tensor: x.Sub(x.KeepDims().Mean(-1)).
type Reducer struct {
	x    Tensor
	keep bool
}

// KeepDims returns x's reductions that keep their axes.
func (x Tensor) KeepDims() Reducer { return Reducer{x, true} }

// Sum returns the sum over the given axes, which are dropped. None means all.
func (x Tensor) Sum(axes ...int) Tensor { return Reducer{x: x}.Sum(axes...) }

// Mean returns the mean over the given axes, which are dropped. None means all.
func (x Tensor) Mean(axes ...int) Tensor { return Reducer{x: x}.Mean(axes...) }

// Max returns the largest value over the given axes, or NaN if there is one.
// Ties share the gradient. It panics if there are no values.
func (x Tensor) Max(axes ...int) Tensor { return Reducer{x: x}.Max(axes...) }

// Min is Max for the smallest value.
func (x Tensor) Min(axes ...int) Tensor { return Reducer{x: x}.Min(axes...) }

// Prod returns the product over the given axes. Its derivatives are exact where factors are 0.
func (x Tensor) Prod(axes ...int) Tensor { return Reducer{x: x}.Prod(axes...) }

// LogSumExp returns ln Σ eˣ over the given axes, without overflow.
func (x Tensor) LogSumExp(axes ...int) Tensor { return Reducer{x: x}.LogSumExp(axes...) }

// Norm returns √Σ x² over the given axes, without overflow. Its gradient at 0 is 0.
func (x Tensor) Norm(axes ...int) Tensor { return Reducer{x: x}.Norm(axes...) }

// Variance returns Σ (x − mean)² / (n − correction) over the given axes. A
// correction of 0 gives the population variance, and 1 the sample variance.
func (x Tensor) Variance(correction int, axes ...int) Tensor {
	return Reducer{x: x}.Variance(correction, axes...)
}

var sumOp, meanOp, maxOp, minOp, logSumExpOp, normOp Op

func init() {
	sumOp = reduction("Sum", func(x, _, g Tensor, _ backend.Axes) Tensor { return g.broadcastTo(&x.n.value.Shape) })
	meanOp = reduction("Mean", func(x, _, g Tensor, axes backend.Axes) Tensor {
		return g.withConstant(ew.Div, x.count(axes)).broadcastTo(&x.n.value.Shape)
	})
	meanOp.shortcut = func(n *node, _ int) bool {
		e, x := n.tape.engine, &n.inputs[0].value
		if n.value.Size() == 1 {
			n.inputs[0].addGradient(e.Full(x.DType, &x.Shape, n.grad.View(e).At(0)/float64(x.Size())))
		}
		return n.value.Size() == 1
	}
	shareAmongTies := func(x, y, g Tensor, axes backend.Axes) Tensor {
		chosen := x.Equal(y)
		if !x.n.tape.engine.Finite(&y.n.value) {
			chosen = chosen.Add(x.NotEqual(x))
		}
		return apply(ew.Keep, g.Div(chosen.KeepDims().sum(axes)), chosen)
	}
	maxOp, minOp = reduction("Max", shareAmongTies), reduction("Min", shareAmongTies)
	logSumExpOp = reduction("LogSumExp", func(x, _, g Tensor, axes backend.Axes) Tensor {
		weights := x.Sub(x.shift(axes)).Exp()
		return apply(ew.Chain, g, weights.Div(weights.KeepDims().sum(axes).oneForZero()))
	})
	normOp = reduction("Norm", func(x, y, g Tensor, _ backend.Axes) Tensor { return apply(ew.Chain, g, x.Div(y.oneForZero())) })
}

// reduction declares an op whose rule sees the result y and its gradient g with their axes kept.
func reduction(name string, rule func(x, y, g Tensor, axes backend.Axes) Tensor) Op {
	return Op{Name: name, Derivative: func(a Applied, g Tensor, _ int) Tensor {
		x, y, axes := a.Input(0), a.Output(), backend.Axes(a.ints()[0])
		if g.Rank() > 0 {
			kept := x.n.value.Reduced(axes)
			y, g = y.reshape(&kept), g.reshape(&kept)
		}
		return rule(x, y, g, axes)
	}}
}

func (x Tensor) oneForZero() Tensor { return x.Add(x.withConstant(ew.Equal, 0)) }

// count returns how many values each result of a reduction comes from.
func (x Tensor) count(axes backend.Axes) float64 {
	reduced := x.n.value.Without(^axes)
	return float64(reduced.Size())
}

func (r Reducer) axes(op string, list []int) backend.Axes {
	return axesOf(op, &r.x.node(op).value.Shape, list)
}

func (r Reducer) shape(axes backend.Axes) backend.Shape {
	if r.keep {
		return r.x.n.value.Reduced(axes)
	}
	return r.x.n.value.Without(axes)
}

// record takes over the reference to a result whose axes are kept.
func (r Reducer) record(op *Op, axes backend.Axes, value backend.View) Tensor {
	t, shape := r.x.n.tape, r.shape(axes)
	kept := t.lasting(&value) // a reduction over one value is that value's own storage
	value.Release()
	defer kept.Release()
	return t.record(op, t.engine.Reshape(&kept, &shape), r.x.n).with(int(axes))
}

func (r Reducer) reduce(kind backend.Reduction, axes backend.Axes) backend.View {
	return r.x.n.tape.engine.Reduce(kind, &r.x.n.value, axes)
}

// Sum is [Tensor.Sum].
func (r Reducer) Sum(axes ...int) Tensor { return r.sum(r.axes("Sum", axes)) }

func (r Reducer) sum(axes backend.Axes) Tensor {
	return r.record(&sumOp, axes, r.reduce(backend.Sum, axes))
}

// Mean is [Tensor.Mean].
func (r Reducer) Mean(axes ...int) Tensor { return r.mean(r.axes("Mean", axes)) }

func (r Reducer) mean(axes backend.Axes) Tensor {
	t, count := r.x.n.tape, r.x.count(axes)
	total := r.reduce(backend.Sum, axes)
	if total.Size() == 1 { // a loss, usually
		if sum := total.At(0); sum-sum == 0 {
			shape := r.shape(axes)
			total.Release()
			return t.record(&meanOp, t.engine.Full(total.DType, &shape, sum/count), r.x.n).with(int(axes))
		}
	}
	return r.record(&meanOp, axes, t.compute(func() Tensor {
		sum := t.leaf(total, false)
		mean := sum.tensor().withConstant(ew.Div, count)
		if t.engine.Finite(&sum.value) {
			return mean
		}
		// The sum may have overflowed where the mean does not.
		return Where(mean.isFinite(), mean, r.x.withConstant(ew.Div, count).KeepDims().sum(axes))
	}))
}

func (x Tensor) isFinite() Tensor { return x.Abs().withConstant(ew.Less, math.Inf(1)) }

// Max is [Tensor.Max].
func (r Reducer) Max(axes ...int) Tensor { return r.extreme(&maxOp, backend.Max, r.axes("Max", axes)) }

// Min is [Tensor.Min].
func (r Reducer) Min(axes ...int) Tensor { return r.extreme(&minOp, backend.Min, r.axes("Min", axes)) }

func (r Reducer) extreme(op *Op, kind backend.Reduction, axes backend.Axes) Tensor {
	if r.x.count(axes) == 0 {
		panic(errorf(op.Name, "shape %v has no values along the reduced axes", r.x.n.value.Shape))
	}
	return r.record(op, axes, r.reduce(kind, axes))
}

// ArgMax returns, for each line along an axis in row-major order, the position
// of its first largest value or NaN. It panics if the axis is empty.
func (x Tensor) ArgMax(axis int) []int { return x.find("ArgMax", backend.Max, axis) }

// ArgMin is ArgMax for the smallest value.
func (x Tensor) ArgMin(axis int) []int { return x.find("ArgMin", backend.Min, axis) }

func (x Tensor) find(op string, kind backend.Reduction, axis int) []int {
	n := x.node(op)
	if axis = axisOf(op, &n.value.Shape, axis); n.value.Dim(axis) == 0 {
		panic(errorf(op, "axis %d of shape %v is empty", axis, n.value.Shape))
	}
	best := Reducer{x: x}.reduce(kind, 1<<axis)
	defer best.Release()
	return n.tape.engine.Find(&n.value, &best, axis)
}

// Prod is [Tensor.Prod].
func (r Reducer) Prod(axes ...int) Tensor {
	chosen := r.axes("Prod", axes)
	x := r.x
	if x.count(chosen) == 0 {
		return r.sum(chosen).AddConst(1)
	}
	// The factors go first, so that halves are consecutive.
	var order []int
	for _, reduced := range []bool{true, false} {
		for axis := range x.Rank() {
			if chosen.Has(axis) == reduced {
				order = append(order, axis)
			}
		}
	}
	shape, n := r.shape(chosen), int(x.count(chosen))
	x = x.Permute(order...).Reshape(x.Size()).Reshape(n, shape.Size())
	// A tree of products needs no division in any derivative.
	for ; n > 1; n = x.Dim(0) {
		pairs := x.Slice(0, 0, n/2).Mul(x.Slice(0, n-n/2, n))
		if n%2 == 1 {
			pairs = Concat(0, pairs, x.Slice(0, n/2, n/2+1))
		}
		x = pairs
	}
	return x.Sum(0).reshape(&shape) // of one value each
}

// finiteMax returns the constant max of x over some axes, or otherwise where that is not finite or there is none.
func (x Tensor) finiteMax(axes backend.Axes, otherwise float64) Tensor {
	t := x.n.tape
	return t.leaf(t.compute(func() Tensor {
		highest := t.leaf(Reducer{x: x}.reduce(backend.Max, axes), false).tensor()
		return Where(highest.isFinite(), highest, x.number("Max", otherwise))
	}), false).tensor()
}

// shift returns what to subtract from x so that its exponentials do not overflow.
func (x Tensor) shift(axes backend.Axes) Tensor { return x.finiteMax(axes, 0) }

// LogSumExp is [Tensor.LogSumExp].
func (r Reducer) LogSumExp(axes ...int) Tensor {
	chosen := r.axes("LogSumExp", axes)
	n, axis := r.x.n, bits.TrailingZeros(uint(chosen))
	if bits.OnesCount(uint(chosen)) == 1 && n.suitsRowKernel(axis) {
		return r.record(&logSumExpOp, chosen, n.tape.engine.AlongAxis(backend.LogSumExp, axis, &n.value))
	}
	return r.record(&logSumExpOp, chosen, n.tape.compute(func() Tensor {
		shift := r.x.shift(chosen)
		return r.x.Sub(shift).Exp().KeepDims().sum(chosen).Log().Add(shift)
	}))
}

// Norm is [Tensor.Norm].
func (r Reducer) Norm(axes ...int) Tensor {
	chosen := r.axes("Norm", axes)
	t := r.x.n.tape
	length := func(x Tensor) Tensor {
		return t.leaf(Reducer{x: x}.reduce(backend.SumSquares, chosen), false).tensor().Sqrt()
	}
	return r.record(&normOp, chosen, t.compute(func() Tensor {
		// From safeFrom on, the squares that underflow are too small to matter.
		norm, safeFrom := length(r.x), [...]float64{Float32: 0x1p-40, Float64: 0x1p-450}[r.x.DType()]
		if t.engine.Finite(&norm.n.value) && norm.withConstant(ew.Less, safeFrom).Sum().Item() == 0 {
			return norm
		}
		// Some squares may have overflowed or vanished.
		scale := r.x.Abs().finiteMax(chosen, 1).oneForZero()
		return length(r.x.Div(scale)).Mul(scale)
	}))
}

// Variance is [Tensor.Variance].
func (r Reducer) Variance(correction int, axes ...int) Tensor {
	chosen := r.axes("Variance", axes)
	deviation := r.x
	for range 2 { // the second round removes the first mean's rounding error
		deviation = deviation.Sub(deviation.KeepDims().mean(chosen))
	}
	return Reducer{deviation.Square(), r.keep}.sum(chosen).withConstant(ew.Div, max(r.x.count(chosen)-float64(correction), 0))
}
