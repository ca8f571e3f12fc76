package autodiff

import (
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/backtape/backtape/internal/backend"
	"github.com/backtape/backtape/internal/elementwise"
)

// This file differentiates whole Go functions. Each call runs its function once,
// on a tape of its own, so the branches taken are those of the given point.

// TensorGradient returns f's value at a point, and its gradient there. The options
// configure the tape that f runs on. It panics unless f returns one element.
func TensorGradient(f func(x Tensor) Tensor, at *Array, options ...Option) (value float64, gradient *Array) {
	m := trace("Gradient", f, at, options)
	y := m.y.single(m.op)
	return m.y.Item(), m.pull(Full(Float64, 1, y.value.Dims()...))
}

// TensorVJP returns f's value at a point, and the vector-Jacobian product vᵀJ,
// which has the point's shape. It panics unless v has the value's shape.
func TensorVJP(f func(x Tensor) Tensor, at, v *Array, options ...Option) (value, product *Array) {
	m := trace("VJP", f, at, options)
	return m.y.Array(), m.pull(v)
}

// TensorJVP returns f's value at a point, and the Jacobian-vector product Jv,
// which has the value's shape. It panics unless v has the point's shape, and
// for a custom op with no rule for higher derivatives.
func TensorJVP(f func(x Tensor) Tensor, at, v *Array, options ...Option) (value, product *Array) {
	m := trace("JVP", f, at, options)
	if product = m.transposed().pull(v); m.hasForeignRule() && !m.maps(v, product) {
		product = m.productByRows(v)
	}
	return m.y.Array(), product
}

// TensorJacobian returns the derivative of each element of f's value in each element
// of the point. Its axes are the value's, then the point's; it panics if they exceed MaxRank.
func TensorJacobian(f func(x Tensor) Tensor, at *Array, options ...Option) *Array {
	return trace("Jacobian", f, at, options).jacobian()
}

// TensorHVP returns the Hessian-vector product Hv at a point, without forming H.
// It panics unless f returns one element and v has the point's shape.
func TensorHVP(f func(x Tensor) Tensor, at, v *Array, options ...Option) *Array {
	return trace("HVP", f, at, options).gradient().pull(v)
}

// TensorHessian returns the second derivatives of f at a point. Its axes are the
// point's, twice. It panics if they exceed MaxRank, and unless f returns one element.
func TensorHessian(f func(x Tensor) Tensor, at *Array, options ...Option) *Array {
	return trace("Hessian", f, at, options).gradient().jacobian()
}

// mapping is a recorded function from x to y.
type mapping struct {
	op   string // to name in errors
	x, y Tensor
}

func trace(op string, f func(x Tensor) Tensor, at *Array, options []Option) mapping {
	need(op, "the function", f != nil)
	t := NewTape(options...)
	t.mustRecord(op)
	x := t.input(at.view(op), true).tensor()
	return mapping{op, x, t.own(op, f(x)).tensor()}
}

// pull returns vᵀJ, in one sweep.
func (m mapping) pull(v *Array) *Array {
	if got, want := v.view(m.op).Shape, m.y.n.value.Shape; got != want {
		panic(errorf(m.op, "v has shape %v, and needs shape %v", got, want))
	}
	m.y.BackwardFrom(v)
	m.x.Tape().readGradients()
	if gradient := m.x.Inspect().Grad(); gradient != nil {
		return gradient
	}
	return Zeros(m.x.DType(), m.x.Shape()...)
}

// gradient returns the mapping from x to ∇y, whose Jacobian is the Hessian.
func (m mapping) gradient() mapping {
	m.y.single(m.op)
	return mapping{m.op, m.x, Differentiate(m.y, m.x)[0]}
}

// transposed returns the linear mapping from u to uᵀJ, whose Jacobian is Jᵀ.
// Any u would do; at 0, sweeps carry nothing into the second derivatives.
// It takes every rule to be linear in its gradient, and recorded in full.
func (m mapping) transposed() mapping {
	u := m.x.Tape().Var(Zeros(m.y.DType(), m.y.Shape()...))
	return mapping{m.op, u, Differentiate(apply(elementwise.Chain, u, m.y).Sum(), m.x)[0]}
}

// hasForeignRule reports whether the tape holds an op with a rule from outside the library.
// Such a rule may clip its gradient, or read its values, so only a sweep shows what it does.
func (m mapping) hasForeignRule() bool {
	library := reflect.TypeFor[Op]().PkgPath()
	foreign := func(rule reflect.Value) bool {
		if rule.IsNil() {
			return false
		}
		name := runtime.FuncForPC(rule.Pointer()).Name()
		return !strings.HasPrefix(name, library+".") && !strings.HasPrefix(name, library+"/fused.")
	}
	return slices.ContainsFunc(m.x.Tape().nodes, func(n *node) bool {
		return n.op != nil && (foreign(reflect.ValueOf(n.op.Derivative)) || foreign(reflect.ValueOf(n.op.Plain)))
	})
}

// maps reports whether one sweep, from random weights w, confirms that Jv is product: w·Jv = wᵀJ·v.
func (m mapping) maps(v, product *Array) bool {
	w := RandomUniform(rand.NewPCG(0, 0), m.y.DType(), 1, 2, m.y.Shape()...)
	terms, tolerance := product.Float64s(), 1e-12
	if m.x.DType() == Float32 || m.y.DType() == Float32 {
		tolerance = 1e-6
	}
	floats.Mul(terms, w.Float64s())
	return math.Abs(floats.Sum(terms)-floats.Dot(m.pull(w).Float64s(), v.Float64s())) <= tolerance*floats.Norm(terms, 1)
}

// productByRows returns Jv, with a sweep for each of its elements.
func (m mapping) productByRows(v *Array) *Array {
	out, direction := Zeros(m.y.DType(), m.y.Shape()...), v.Float64s()
	m.eachRow(func(i int, row []float64) { out.value.Set(i, floats.Dot(row, direction)) })
	return out
}

// A column of a Jacobian costs about as many sweeps as this many rows.
const columnCost = 3

func (m mapping) jacobian() *Array {
	rows, columns := m.y.Size(), m.x.Size()
	out := backend.Allocate(m.x.n.value.DType, shapeOf(m.op, append(m.y.Shape(), m.x.Shape()...)...))
	lines, lineStep, step := m, columns, 1
	if rows > columnCost*columns {
		// Columns need higher-order rules, which a custom op may lack. Rows always work.
		var transposed mapping
		if Try(func() { transposed = m.transposed() }) == nil && !m.hasForeignRule() {
			lines, lineStep, step = transposed, 1, columns
		}
	}
	lines.eachRow(func(i int, line []float64) {
		for j, slope := range line {
			out.Set(i*lineStep+j*step, slope)
		}
	})
	return arrayOf(out)
}

// eachRow makes one sweep for each row of the Jacobian.
func (m mapping) eachRow(use func(i int, row []float64)) {
	unit := Zeros(Float64, m.y.Shape()...)
	for i := range unit.Size() {
		unit.value.Set(i, 1)
		use(i, m.pull(unit).Float64s())
		unit.value.Set(i, 0)
	}
}
