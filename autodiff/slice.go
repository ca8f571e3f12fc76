package autodiff

import (
	"slices"
)

// The ops in this file cut tensors apart and join them.

var sliceOp, padOp, concatOp Op

func init() {
	sliceOp = Op{
		Name: "Slice",
		Derivative: func(a Applied, g Tensor, _ int) Tensor {
			axis, from := a.ints()[0], a.ints()[1]
			return g.Pad(axis, from, a.inputShape(0).Dim(axis)-from-g.Dim(axis), 0)
		},
		// Adding in place keeps a loop over all the slices of a tensor linear.
		shortcut: func(n *node, _ int) bool {
			e, in, axis := n.tape.engine, n.inputs[0], n.ints[0]
			part := in.grad.Writable(e, &in.value).Slice(axis, n.ints[1], n.value.Dim(axis), 1)
			e.AddInto(&part, n.grad.View(e))
			return true
		},
	}
	padOp = Op{Name: "Pad", Derivative: sliceOfResult}
	concatOp = Op{Name: "Concat", Derivative: sliceOfResult}
}

// sliceOfResult is the derivative of an op whose settings are an axis and where each input starts on it.
func sliceOfResult(a Applied, g Tensor, input int) Tensor {
	axis, from := a.ints()[0], a.ints()[1+input]
	return g.Slice(axis, from, from+a.inputShape(input).Dim(axis))
}

// Slice returns the positions from up to but not including to along an axis.
// Negative positions count from the end. It panics if the range is not inside the axis.
func (x Tensor) Slice(axis, from, to int) Tensor {
	n := x.node("Slice")
	axis = axisOf("Slice", &n.value.Shape, axis)
	length, start, end := n.value.Dim(axis), from, to
	if start < 0 {
		start += length
	}
	if end < 0 {
		end += length
	}
	if start < 0 || end < start || end > length {
		panic(errorf("Slice", "%d to %d is not a range of axis %d of shape %v", from, to, axis, n.value.Shape))
	}
	view := n.value.Slice(axis, start, end-start, 1)
	return n.tape.record(&sliceOp, *view.Retain(), n).with(axis, start)
}

// Select returns the slice at one index of an axis, without that axis.
func (x Tensor) Select(axis, index int) Tensor {
	shape := &x.node("Select").value.Shape
	index = indexOf("Select", shape, axisOf("Select", shape, axis), index)
	return x.Slice(axis, index, index+1).Squeeze(axis)
}

// Split cuts x along an axis into pieces of the given lengths, which must add up to the axis's.
func (x Tensor) Split(axis int, lengths ...int) []Tensor {
	shape := &x.node("Split").value.Shape
	left := shape.Dim(axisOf("Split", shape, axis))
	pieces, from := make([]Tensor, 0, len(lengths)), 0
	for _, length := range lengths {
		if length < 0 || length > left {
			break
		}
		pieces = append(pieces, x.Slice(axis, from, from+length))
		from, left = from+length, left-length
	}
	if left != 0 || len(pieces) != len(lengths) {
		panic(errorf("Split", "lengths %v do not add up to axis %d of shape %v", slices.Clone(lengths), axis, *shape))
	}
	return pieces
}

// Pad lengthens an axis with a value, before and after x.
func (x Tensor) Pad(axis, before, after int, value float64) Tensor {
	defer blame("Pad")
	n := x.node("Pad")
	axis = axisOf("Pad", &n.value.Shape, axis)
	shapeOf("Pad", before) // refuses what is negative or would overflow
	shapeOf("Pad", after)
	e, length := n.tape.engine, n.value.Dim(axis)
	shape := n.value.With(axis, before+length+after)
	out := e.New(n.value.DType, &shape)
	head, middle, tail := out.Slice(axis, 0, before, 1), out.Slice(axis, before, length, 1), out.Slice(axis, before+length, after, 1)
	e.Fill(&head, value)
	e.Copy(&middle, &n.value)
	e.Fill(&tail, value)
	return n.tape.record(&padOp, out, n).with(axis, before)
}

// Concat joins tensors along an axis. Their other axes must agree.
func Concat(axis int, xs ...Tensor) Tensor {
	defer blame("Concat")
	t, nodes := nodesOf("Concat", xs)
	first := &nodes[0].value
	axis = axisOf("Concat", &first.Shape, axis)
	shape, settings := first.With(axis, 0), append(make([]int, 0, 8), axis)
	for _, x := range xs {
		v := &nodes[0].beside("Concat", x).value
		if v.Rank() != first.Rank() || v.With(axis, 0) != first.With(axis, 0) {
			panic(errorf("Concat", "shapes %v and %v differ outside axis %d", first.Shape, v.Shape, axis))
		}
		settings = append(settings, shape.Dim(axis))
		shape = shape.With(axis, shape.Dim(axis)+v.Dim(axis))
	}
	out := t.engine.New(first.DType, &shape)
	for i, n := range nodes {
		part := out.Slice(axis, settings[1+i], n.value.Dim(axis), 1)
		t.engine.Copy(&part, &n.value)
	}
	return t.record(&concatOp, out, nodes...).with(settings...)
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, xs ...Tensor) Tensor {
	_, nodes := nodesOf("Stack", xs)
	rows := make([]Tensor, len(xs))
	for i, x := range xs {
		if x.n.value.Shape != nodes[0].value.Shape {
			panic(errorf("Stack", "shapes %v and %v differ", nodes[0].value.Shape, x.n.value.Shape))
		}
		rows[i] = x.Unsqueeze(axis)
	}
	return Concat(axis, rows...)
}
