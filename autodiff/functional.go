package autodiff

import (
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
	return m.y.Array(), m.transposed().pull(v)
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
func (m mapping) transposed() mapping {
	u := m.x.Tape().Var(Zeros(m.y.DType(), m.y.Shape()...))
	return mapping{m.op, u, Differentiate(apply(elementwise.Chain, u, m.y).Sum(), m.x)[0]}
}

// A column of a Jacobian costs about as many sweeps as this many rows.
const columnCost = 3

func (m mapping) jacobian() *Array {
	rows, columns := m.y.Size(), m.x.Size()
	out := backend.Allocate(m.x.n.value.DType, shapeOf(m.op, append(m.y.Shape(), m.x.Shape()...)...))
	// Columns need higher-order rules, which a custom op may lack. Rows always work.
	if rows <= columnCost*columns || Try(func() { m.transposed().fillRows(&out, 1, columns) }) != nil {
		m.fillRows(&out, columns, 1)
	}
	return arrayOf(out)
}

// fillRows writes the Jacobian to out, with the given steps between rows and between columns.
func (m mapping) fillRows(out *backend.View, rowStep, columnStep int) {
	unit := Zeros(Float64, m.y.Shape()...)
	for i := range unit.Size() {
		unit.value.Set(i, 1)
		for j, slope := range m.pull(unit).Float64s() {
			out.Set(i*rowStep+j*columnStep, slope)
		}
		unit.value.Set(i, 0)
	}
}
