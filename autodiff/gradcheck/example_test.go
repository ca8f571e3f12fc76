package gradcheck_test

import (
	"fmt"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/autodiff/gradcheck"
)

func ExampleScalars() {
	square := &autodiff.ScalarOp{Name: "square", Forward: func(x, slopes []float64) float64 {
		slopes[0] = 3 * x[0] // wrong
		return x[0] * x[0]
	}}
	fmt.Println(gradcheck.Scalars(func(x []autodiff.Scalar) autodiff.Scalar { return square.Apply(x[0]) }, []float64{2}))
	fmt.Println(gradcheck.Scalars(func(x []autodiff.Scalar) autodiff.Scalar { return x[0].Log() }, []float64{-1}))
	// Output:
	// gradcheck: mismatch in the first derivative at input 0 (value 2): Backward gives 6, finite differences give 4
	// gradcheck: the function is not finite here: element 0 of its result is NaN
}

func ExampleTensors() {
	f := func(x []autodiff.Tensor) autodiff.Tensor { return x[0].MatMul(x[1]).Softmax(-1) }
	at := []*autodiff.Array{
		autodiff.NewArray([]float32{1, 2, 3, 4}, 2, 2),
		autodiff.NewArray([]float32{0.1, -0.2, 0.3, 0.5}, 2, 2),
	}
	fmt.Println(gradcheck.Tensors(f, at, gradcheck.SecondOrder()))
	// Output: <nil>
}

func ExampleParams() {
	w := autodiff.NewParam(autodiff.NewArray([]float32{0.5, -1, 2}))
	loss := func(t *autodiff.Tape) autodiff.Tensor {
		dropout := t.Bernoulli(autodiff.Float32, 0.5, 2, 3) // the same on every run of a check
		return t.Param(w).Mul(dropout).Tanh().Sum()
	}
	fmt.Println(gradcheck.Params(loss, []*autodiff.Param{w}))
	// Output: <nil>
}
