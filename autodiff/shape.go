package autodiff

import (
	"slices"

	"github.com/backtape/backtape/internal/backend"
)

// The ops in this file rearrange axes, without copying where strides allow.

var reshapeOp, permuteOp, broadcastOp Op

func init() {
	reshapeOp = Op{Name: "Reshape", Derivative: func(a Applied, g Tensor, _ int) Tensor { return g.reshape(a.inputShape(0)) }}
	permuteOp = Op{Name: "Permute", Derivative: func(a Applied, g Tensor, _ int) Tensor {
		var inverse [MaxRank]int
		for i, axis := range a.ints() {
			inverse[axis] = i
		}
		return g.Permute(inverse[:len(a.ints())]...)
	}}
	broadcastOp = Op{Name: "Broadcast", Derivative: func(_ Applied, g Tensor, _ int) Tensor { return g }}
}

// Reshape returns x's values, in row-major order, in another shape. One length may be -1.
func (x Tensor) Reshape(shape ...int) Tensor {
	target := resolveShape(&x.node("Reshape").value.Shape, shape)
	return x.reshape(&target)
}

func resolveShape(from *backend.Shape, dims []int) backend.Shape {
	known := append(make([]int, 0, MaxRank), dims...)
	free := slices.Index(dims, -1)
	if free >= 0 {
		known[free] = 1
	}
	shape := shapeOf("Reshape", known...)
	if free >= 0 && shape.Size() > 0 {
		shape = shape.With(free, from.Size()/shape.Size())
	} else if free >= 0 {
		panic(errorf("Reshape", "the -1 in %v could be any length", slices.Clone(dims)))
	}
	if shape.Size() != from.Size() {
		panic(errorf("Reshape", "shape %v cannot become %v", *from, slices.Clone(dims)))
	}
	return shape
}

func (x Tensor) reshape(shape *backend.Shape) Tensor {
	n := x.node("Reshape")
	if n.value.Shape == *shape {
		return x
	}
	return n.tape.record(&reshapeOp, n.tape.engine.Reshape(&n.value, shape), n).tensor()
}

// Unsqueeze inserts an axis of length 1, which becomes the given axis of the result.
func (x Tensor) Unsqueeze(axis int) Tensor {
	own := &x.node("Unsqueeze").value.Shape
	if axis < -own.Rank()-1 || axis > own.Rank() {
		panic(errorf("Unsqueeze", "shape %v has no place for axis %d", *own, axis))
	} else if axis < 0 {
		axis += own.Rank() + 1
	}
	shape := shapeOf("Unsqueeze", slices.Insert(append(make([]int, 0, MaxRank+1), own.Dims()...), axis, 1)...)
	return x.reshape(&shape)
}

// Squeeze removes the given axes, which must have length 1. None means all that do.
func (x Tensor) Squeeze(axes ...int) Tensor {
	own := &x.node("Squeeze").value.Shape
	chosen := axesOf("Squeeze", own, axes)
	for axis, n := range own.Dims() {
		if n != 1 && chosen.Has(axis) && len(axes) > 0 {
			panic(errorf("Squeeze", "axis %d of shape %v does not have length 1", axis, *own))
		} else if n != 1 {
			chosen &^= 1 << axis
		}
	}
	shape := own.Without(chosen)
	return x.reshape(&shape)
}

// Permute reorders the axes: axis i of the result is axes[i] of x.
func (x Tensor) Permute(axes ...int) Tensor {
	n := x.node("Permute")
	if len(axes) != n.value.Rank() {
		panic(errorf("Permute", "%d axes for shape %v", len(axes), n.value.Shape))
	}
	axesOf("Permute", &n.value.Shape, axes)
	resolved := make([]int, 0, MaxRank)
	for _, axis := range axes {
		resolved = append(resolved, axisOf("Permute", &n.value.Shape, axis))
	}
	view := n.value.Permute(resolved...)
	return n.tape.record(&permuteOp, *view.Retain(), n).with(resolved...)
}

// Transpose swaps two axes.
func (x Tensor) Transpose(a, b int) Tensor {
	shape := &x.node("Transpose").value.Shape
	a, b = axisOf("Transpose", shape, a), axisOf("Transpose", shape, b)
	axes := [MaxRank]int{0, 1, 2, 3, 4, 5, 6, 7}
	axes[a], axes[b] = b, a
	return x.Permute(axes[:shape.Rank()]...)
}

// BroadcastTo repeats x to fill a shape, by NumPy's rule.
func (x Tensor) BroadcastTo(shape ...int) Tensor {
	target := shapeOf("BroadcastTo", shape...)
	return x.broadcastTo(&target)
}

func (x Tensor) broadcastTo(shape *backend.Shape) Tensor {
	defer blame("BroadcastTo")
	n := x.node("BroadcastTo")
	view := n.value.BroadcastTo(shape)
	return n.tape.record(&broadcastOp, *view.Retain(), n).tensor()
}
