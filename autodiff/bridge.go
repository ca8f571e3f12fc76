package autodiff

import "github.com/backtape/backtape/internal/backend"

// This file joins scalars and tensors on one tape.

// packOp's inputs are scalars, whose ids are its settings.
var packOp = &Op{Name: "Pack"}

// Pack returns scalars as a float64 Tensor, in row-major order. With no shape it is a vector.
func Pack(scalars []Scalar, shape ...int) Tensor {
	if len(shape) == 0 {
		return pack(scalars, shapeOf("Pack", len(scalars)))
	}
	return pack(scalars, shapeOf("Pack", shape...))
}

func pack(scalars []Scalar, shape backend.Shape) Tensor {
	if len(scalars) == 0 || len(scalars) != shape.Size() {
		panic(errorf("Pack", "needs at least one Scalar, and one for each element; there are %d for shape %v", len(scalars), shape))
	}
	t := scalars[0].tape("Pack")
	for _, x := range scalars {
		t.ownScalar("Pack", x)
	}
	v := t.engine.New(backend.Float64, &shape)
	backend.Generate(&v, func(i int) float64 { return scalars[i].value })
	n := t.record(packOp, v)
	if t.recording() {
		for _, x := range scalars {
			n.ints, n.tracked = append(n.ints, int(x.id)), n.tracked || !x.isConstant()
		}
	}
	return n.tensor()
}

func (t *Tape) unpackGradient(n *node) {
	gradient, held := t.engine.Float64s(n.grad.View(t.engine))
	for i, id := range n.ints {
		t.adjoints[id] += gradient[i]
	}
	held.Release()
}

// Tensor returns x as a Tensor of rank 0.
func (x Scalar) Tensor(dtype DType) Tensor { return pack([]Scalar{x}, backend.Shape{}).Cast(dtype) }

// At returns one element as a Scalar, given an index for each axis.
func (x Tensor) At(index ...int) Scalar {
	n := x.node("At")
	return n.element(positionOf("At", &n.value.Shape, index))
}

// Scalars returns all the elements as Scalars, in row-major order.
func (x Tensor) Scalars() []Scalar {
	n := x.node("Scalars")
	scalars := make([]Scalar, n.value.Size())
	for i := range scalars {
		scalars[i] = n.element(i)
	}
	return scalars
}

func (n *node) element(position int) Scalar {
	t, value := n.tape, n.value.At(position)
	if !n.tracked || !t.recording() {
		return t.ScalarConst(value)
	}
	t.hasElements = true
	return t.pushScalar(scalarNode{links: linksOf(scalarElement, uint32(n.id), 0), db: float64(position), value: value})
}

// reachElements gives a zero gradient to the tensors that root reads through At.
// The scalar sweep skips zeros, and an optimizer treats a Param whose gradient is
// zero differently from one that the loss does not reach.
func (t *Tape) reachElements(root GraphNode) {
	if !t.hasElements || len(t.params) == 0 {
		return
	}
	root.visit(func(g GraphNode) {
		if g.IsScalar() {
			if n := t.scalarNode(g.scalar.id); n.op() == scalarElement {
				t.nodes[n.a()].grad.Writable(t.engine, &t.nodes[n.a()].value)
			}
		}
	})
}
