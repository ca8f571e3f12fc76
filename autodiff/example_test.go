package autodiff_test

import (
	"fmt"
	"math"

	"github.com/backtape/backtape/autodiff"
)

func Example() {
	t := autodiff.NewTape()
	x, y := t.Scalar(2), t.Scalar(3)
	z := x.Mul(y).Add(x.Sin())
	z.Backward()
	fmt.Printf("%.4f %.4f %.4f\n", z.Value(), x.Grad(), y.Grad())
	// Output: 6.9093 2.5839 2.0000
}

func ExampleTensor() {
	t := autodiff.NewTape()
	w := t.Var(autodiff.NewArray([]float32{1, 2, 3, 4}, 2, 2))
	x := t.Const(autodiff.NewArray([]float32{1, -1}))
	loss := w.MatMul(x).Square().Sum()
	loss.Backward()
	fmt.Println(loss.Item())
	fmt.Println(w.Grad())
	// Output:
	// 2
	// float32[2 2]
	// [[-2 2]
	//  [-2 2]]
}

func ExampleDifferentiate() {
	x := autodiff.NewTape().Var(autodiff.NewArray([]float64{1, 2, 3}))
	first := autodiff.Differentiate(x.PowConst(3).Sum(), x)[0]
	second := autodiff.Differentiate(first.Sum(), x)[0]
	fmt.Println(first.Float64s(), second.Float64s())
	// Output: [3 12 27] [6 12 18]
}

func ExampleWhere() {
	t := autodiff.NewTape()
	x := t.Var(autodiff.NewArray([]float64{0, 4}))
	autodiff.Where(x.Greater(t.Full(autodiff.Float64, 2)), x.Log(), x.Scale(3)).Sum().Backward()
	fmt.Println(x.Grad()) // Log's infinite slope at 0 does no harm
	// Output: float64[2] [3 0.25]
}

func ExampleTry() {
	x := autodiff.NewTape().Var(autodiff.Zeros(autodiff.Float32, 2, 3))
	fmt.Println(autodiff.Try(func() { x.MatMul(x) }))
	// Output: autodiff: MatMul: shapes [2 3] and [2 3] do not multiply
}

func ExampleOp() {
	cbrt := &autodiff.Op{
		Name: "Cbrt",
		Forward: func(c *autodiff.Call) {
			out := c.Output(c.Shape(0)...)
			for i, x := range c.Input(0) {
				out[i] = math.Cbrt(x)
			}
		},
		Derivative: func(a autodiff.Applied, g autodiff.Tensor, _ int) autodiff.Tensor {
			return g.Div(a.Output().Square().Scale(3))
		},
	}
	x := autodiff.NewTape().Var(autodiff.NewArray([]float64{-1, 8}))
	cbrt.Apply(x).Sum().Backward()
	fmt.Println(x.Grad())
	// Output: float64[2] [0.333333 0.0833333]
}

func ExampleScalarOp() {
	bessel := &autodiff.ScalarOp{Name: "J0", Forward: func(x, slopes []float64) float64 {
		slopes[0] = -math.J1(x[0])
		return math.J0(x[0])
	}}
	x := autodiff.NewTape().Scalar(1)
	bessel.Apply(x).Backward()
	fmt.Printf("%.6f\n", x.Grad())
	// Output: -0.440051
}

func ExampleCustomGradient() {
	straightThrough := autodiff.CustomGradient("Round",
		func(x ...autodiff.Tensor) autodiff.Tensor { return x[0].AddConst(0.5).Floor() },
		func(_ autodiff.Applied, g autodiff.Tensor, _ int) autodiff.Tensor { return g })
	x := autodiff.NewTape().Var(autodiff.NewArray([]float64{0.8, 2.1}))
	straightThrough(x).Square().Sum().Backward()
	fmt.Println(x.Grad())
	// Output: float64[2] [2 4]
}

func ExampleRecompute() {
	block := func(x ...autodiff.Tensor) autodiff.Tensor {
		fmt.Println("running the block")
		return x[0].Square().Square()
	}
	x := autodiff.NewTape().Var(autodiff.NewArray([]float64{2}))
	autodiff.Recompute(block, x).Backward()
	fmt.Println(x.Grad())
	// Output:
	// running the block
	// running the block
	// float64[1] [32]
}

// An optimizer of one's own: each weight moves a fixed distance against its gradient.
func ExampleStep() {
	w := autodiff.NewParam(autodiff.NewArray([]float32{3, -2}))
	t, distance := autodiff.NewTape(), 0.5
	for range 3 {
		t.Reset()
		t.Param(w).Square().Sum().Backward()
		err := autodiff.Step(&distance, t, []*autodiff.Param{w}, func(_ int, u *autodiff.Update) {
			weights := u.Weights()
			for i, g := range u.Gradient() {
				weights[i] -= math.Copysign(distance, g)
			}
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println(w)
	// Output: float32[2] [1.5 -0.5]
}
