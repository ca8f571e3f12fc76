package autodiff

import (
	"github.com/backtape/backtape/internal/backend"
	ew "github.com/backtape/backtape/internal/elementwise"
)

// The ops in this file map each line along an axis to another line.

var softmaxOp, logSoftmaxOp, cumSumOp Op

func init() {
	softmaxOp = Op{Name: "Softmax", shortcut: alongAxis(backend.SoftmaxBackward), Derivative: func(a Applied, g Tensor, _ int) Tensor {
		y := a.Output()
		return g.Sub(g.Mul(y).KeepDims().Sum(a.ints()[0])).Mul(y)
	}}
	logSoftmaxOp = Op{Name: "LogSoftmax", shortcut: alongAxis(backend.LogSoftmaxBackward), Derivative: func(a Applied, g Tensor, _ int) Tensor {
		return g.Sub(apply(ew.Chain, g.KeepDims().Sum(a.ints()[0]), a.Output().Exp()))
	}}
	cumSumOp = Op{Name: "CumSum", Derivative: func(a Applied, g Tensor, _ int) Tensor { return g.cumSum(a.ints()[0], 1-a.ints()[1]) }}
}

func (n *node) suitsRowKernel(axis int) bool {
	return n.value.Dim(axis) > 0 && n.value.Dim(axis) <= backend.LongestRow
}

func alongAxis(f backend.RowFunc) func(*node, int) bool {
	return func(n *node, _ int) bool {
		e, axis := n.tape.engine, n.ints[0]
		if n.suitsRowKernel(axis) {
			n.inputs[0].addGradient(e.AlongAxis(f, axis, &n.value, n.grad.View(e)))
		}
		return n.suitsRowKernel(axis)
	}
}

// Softmax returns eˣ / Σ eˣ along an axis.
func (x Tensor) Softmax(axis int) Tensor {
	return x.normalized(&softmaxOp, backend.Softmax, axis, func(_, weights, sum Tensor) Tensor { return weights.Div(sum) })
}

// LogSoftmax returns x − ln Σ eˣ along an axis.
func (x Tensor) LogSoftmax(axis int) Tensor {
	return x.normalized(&logSoftmaxOp, backend.LogSoftmax, axis, func(shifted, _, sum Tensor) Tensor { return shifted.Sub(sum.Log()) })
}

func (x Tensor) normalized(op *Op, f backend.RowFunc, axis int, plain func(shifted, weights, sum Tensor) Tensor) Tensor {
	n := x.node(op.Name)
	t := n.tape
	if axis = axisOf(op.Name, &n.value.Shape, axis); n.suitsRowKernel(axis) {
		return t.record(op, t.engine.AlongAxis(f, axis, &n.value), n).with(axis)
	}
	return t.record(op, t.compute(func() Tensor {
		shifted := x.Sub(x.shift(1 << axis))
		weights := shifted.Exp()
		return plain(shifted, weights, weights.KeepDims().Sum(axis))
	}), n).with(axis)
}

// CumSum returns the running sums along an axis.
func (x Tensor) CumSum(axis int) Tensor {
	return x.cumSum(axisOf("CumSum", &x.node("CumSum").value.Shape, axis), 0)
}

// cumSum sums from the end of the axis if reverse is 1.
func (x Tensor) cumSum(axis, reverse int) Tensor {
	n := x.node("CumSum")
	return n.tape.record(&cumSumOp, n.tape.engine.CumSum(&n.value, axis, reverse == 1), n).with(axis, reverse)
}
