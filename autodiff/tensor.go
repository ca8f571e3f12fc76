package autodiff

import (
	"slices"

	"github.com/backtape/backtape/internal/backend"
)

// Tensor is an n-dimensional node on a tape. It is a small handle, passed by
// value, and can be used until the tape's Reset.
type Tensor struct {
	n          *node
	generation uint64
}

// Tape returns the tape that x is on.
func (x Tensor) Tape() *Tape { return x.alive("Tape").tape }

// IsZero reports whether x is the zero value, which stands for an absent Tensor.
func (x Tensor) IsZero() bool { return x.n == nil }

// Shape returns the length of each axis.
func (x Tensor) Shape() []int { return slices.Clone(x.alive("Shape").value.Dims()) }

// Rank returns the number of axes.
func (x Tensor) Rank() int { return x.alive("Rank").value.Rank() }

// Dim returns the length of one axis.
func (x Tensor) Dim(axis int) int {
	shape := &x.alive("Dim").value.Shape
	return shape.Dim(axisOf("Dim", shape, axis))
}

// Size returns the number of elements.
func (x Tensor) Size() int { return x.alive("Size").value.Size() }

// SameShape reports whether x and y have the same shape.
func (x Tensor) SameShape(y Tensor) bool {
	return x.alive("SameShape").value.Shape == y.alive("SameShape").value.Shape
}

// DType returns the element type.
func (x Tensor) DType() DType { return DType(x.alive("DType").value.DType) }

// Item returns the value of a Tensor with one element, and panics for any other.
func (x Tensor) Item() float64 { return x.single("Item").value.At(0) }

func (x Tensor) single(op string) *node {
	n := x.node(op)
	if n.value.Size() != 1 {
		panic(errorf(op, "shape %v is not a single value; reduce it first, with Sum or Mean", n.value.Shape))
	}
	return n
}

// Float32s returns a row-major copy of the values, rounded if they are float64.
func (x Tensor) Float32s() []float32 {
	n := x.node("Float32s")
	return backend.Export[float32](n.tape.engine, &n.value)
}

// Float64s returns a row-major copy of the values.
func (x Tensor) Float64s() []float64 {
	n := x.node("Float64s")
	return backend.Export[float64](n.tape.engine, &n.value)
}

// Array returns a copy of the values that outlives the tape.
func (x Tensor) Array() *Array {
	n := x.node("Array")
	return copyOf(n.tape.engine, &n.value, n.value.DType)
}

// Named labels x in graphs and messages, and returns it.
func (x Tensor) Named(name string) Tensor {
	x.alive("Named").name = name
	return x
}

// Detach returns x's values as a constant.
func (x Tensor) Detach() Tensor {
	n := x.node("Detach")
	return n.tape.leaf(n.tape.lasting(&n.value), false).tensor()
}

// lasting returns a reference to v, or a copy if v is a Param's storage, which will change.
func (t *Tape) lasting(v *backend.View) backend.View {
	if v.Pooled() {
		return *v.Retain()
	}
	return t.engine.Clone(v, v.DType)
}

// String shows the name, the type, the shape and the values, with the middle of long axes left out.
func (x Tensor) String() string {
	switch {
	case x.n == nil:
		return "Tensor(zero value)"
	case x.n.generation != x.generation:
		return "Tensor(from before Reset)"
	case x.n.name != "":
		return x.n.name + ": " + describe(&x.node("String").value)
	}
	return describe(&x.node("String").value)
}

var castOp Op

func init() {
	castOp = Op{Name: "Cast", Derivative: func(a Applied, g Tensor, _ int) Tensor { return g.Cast(a.Input(0).DType()) }}
}

// Cast converts x to another element type.
func (x Tensor) Cast(dtype DType) Tensor {
	n := x.node("Cast")
	d := n.tape.promoted(dtype.checked("Cast"))
	if d == n.value.DType {
		return x
	}
	return n.tape.record(&castOp, n.tape.engine.Clone(&n.value, d), n).tensor()
}
