package autodiff

import "github.com/backtape/backtape/internal/backend"

// The ops in this file pick and place elements by index. Negative indices count from the end.

var takeOp, spreadOp, flipOp Op

func init() {
	takeOp = Op{
		Name: "Take",
		Derivative: func(a Applied, g Tensor, _ int) Tensor {
			axis := a.ints()[0]
			return g.spread(axis, a.ints()[1:], a.inputShape(0).Dim(axis))
		},
		shortcut: func(n *node, _ int) bool {
			e, in := n.tape.engine, n.inputs[0]
			e.AddAt(in.grad.Writable(e, &in.value), n.grad.View(e), n.ints[0], n.ints[1:])
			return true
		},
	}
	flipOp = Op{Name: "Flip", Derivative: func(a Applied, g Tensor, _ int) Tensor { return g.Flip(a.ints()[0]) }}
	spreadOp = Op{Name: "ScatterAdd", Derivative: func(a Applied, g Tensor, _ int) Tensor { return g.Take(a.ints()[0], a.ints()[1:]) }}
}

// Take returns the slices at the given indices of an axis. Indices may repeat.
func (x Tensor) Take(axis int, indices []int) Tensor {
	defer blame("Take")
	n := x.node("Take")
	t := n.tape
	axis = axisOf("Take", &n.value.Shape, axis)
	t.indices = appendIndices(append(t.indices[:0], axis), "Take", &n.value.Shape, axis, indices)
	return t.record(&takeOp, t.engine.Take(&n.value, axis, t.indices[1:]), n).with(t.indices...)
}

// spread is the reverse of Take: it adds x's slices into zeros whose axis has the given length.
func (x Tensor) spread(axis int, indices []int, length int) Tensor {
	n := x.node("ScatterAdd")
	e, shape := n.tape.engine, n.value.With(axis, length)
	out := e.New(n.value.DType, &shape)
	e.Fill(&out, 0)
	e.AddAt(&out, &n.value, axis, indices)
	result := n.tape.record(&spreadOp, out, n)
	result.ints = append(append(result.ints, axis), indices...)
	return result.tensor()
}

// Flip reverses an axis.
func (x Tensor) Flip(axis int) Tensor {
	n := x.node("Flip")
	t, axis := n.tape, axisOf("Flip", &n.value.Shape, axis)
	t.indices = t.indices[:0]
	for i := n.value.Dim(axis) - 1; i >= 0; i-- {
		t.indices = append(t.indices, i)
	}
	return t.record(&flipOp, t.engine.Take(&n.value, axis, t.indices), n).with(axis)
}

// Gather picks, for each line of x along an axis, that line's own elements. The
// result has x's shape apart from that axis, and indices lists, in the result's
// row-major order, where along the axis each element comes from. For a matrix
// and axis 1 with one index a row, result[i][0] = x[i][indices[i]].
func (x Tensor) Gather(axis int, indices []int) Tensor {
	defer blame("Gather")
	shape := &x.node("Gather").value.Shape
	axis = axisOf("Gather", shape, axis)
	picked := shape.With(axis, 1)
	if lines := picked.Size(); lines > 0 {
		picked = shape.With(axis, len(indices)/lines)
	}
	positions := x.n.tape.flatPositions("Gather", shape, &picked, axis, indices)
	return x.Reshape(shape.Size()).Take(0, positions).reshape(&picked)
}

// ScatterAdd is the reverse of Gather: it returns x with each element of source
// added at the place along the axis that its index names. Source has x's shape
// apart from that axis.
func (x Tensor) ScatterAdd(axis int, indices []int, source Tensor) Tensor {
	n := x.node("ScatterAdd")
	shape, from := &n.value.Shape, &n.beside("ScatterAdd", source).value.Shape
	axis = axisOf("ScatterAdd", shape, axis)
	if from.Rank() != shape.Rank() || from.With(axis, 0) != shape.With(axis, 0) {
		panic(errorf("ScatterAdd", "shapes %v and %v differ outside axis %d", *shape, *from, axis))
	}
	positions := n.tape.flatPositions("ScatterAdd", shape, from, axis, indices)
	return x.Add(source.Reshape(from.Size()).spread(0, positions, shape.Size()).reshape(shape))
}

// flatPositions turns indices along an axis, laid out as picked, into row-major positions in shape.
func (t *Tape) flatPositions(op string, shape, picked *backend.Shape, axis int, indices []int) []int {
	if len(indices) != picked.Size() {
		panic(errorf(op, "%d indices do not give each line along axis %d of shape %v its share", len(indices), axis, *shape))
	}
	inner := 1
	for _, n := range shape.Dims()[axis+1:] {
		inner *= n
	}
	t.positions = appendIndices(t.positions[:0], op, shape, axis, indices)
	for line, rest := 0, t.positions; len(rest) > 0; line += shape.Dim(axis) {
		own := rest[:picked.Dim(axis)*inner]
		for k, i := 0, 0; k < len(own); k++ {
			if own[k], i = (line+own[k])*inner+i, i+1; i == inner {
				i = 0
			}
		}
		rest = rest[len(own):]
	}
	return t.positions
}
