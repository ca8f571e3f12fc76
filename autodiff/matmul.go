package autodiff

import "github.com/backtape/backtape/internal/backend"

var matMulOp Op

func init() {
	matMulOp = Op{Name: "MatMul", Derivative: func(a Applied, g Tensor, input int) Tensor {
		x, y := a.Input(0), a.Input(1)
		switch {
		case input == 0:
			return g.MatMul(y.Transpose(-1, -2))
		case y.Rank() == 2: // one product sums over the whole batch
			x, g = x.rows(), g.rows()
		}
		return x.Transpose(-1, -2).MatMul(g)
	}}
}

// rows merges all the axes but the last.
func (x Tensor) rows() Tensor {
	leading := x.n.value.Without(1 << (x.Rank() - 1))
	return x.Reshape(leading.Size(), x.Dim(-1))
}

// MatMul returns the matrix product over the last two axes; the others broadcast.
// A vector counts as a row on the left and as a column on the right.
func (x Tensor) MatMul(y Tensor) Tensor {
	a := x.node("MatMul")
	b := a.beside("MatMul", y)
	left, right := &a.value, &b.value
	if left.Rank() == 0 || right.Rank() == 0 || left.Dim(-1) != right.Dim(max(right.Rank()-2, 0)) {
		panic(errorf("MatMul", "shapes %v and %v do not multiply", left.Shape, right.Shape))
	}
	switch {
	case right.Rank() == 1:
		return x.MatMul(y.Unsqueeze(1)).Squeeze(-1)
	case left.Rank() == 1:
		return x.Unsqueeze(0).MatMul(y).Squeeze(-2)
	}
	shape := left.Reduced(backend.Axes(1) << (left.Rank() - 1))
	if other := right.Reduced(backend.Axes(1) << (right.Rank() - 2)); !shape.Broadcast(&other) {
		panic(errorf("MatMul", "the batch axes of shapes %v and %v %s", left.Shape, right.Shape, whyNoBroadcast(shape, other)))
	}
	defer blame("MatMul")
	return a.tape.record(&matMulOp, a.tape.engine.MatMul(left, right, &shape), a, b).tensor()
}
