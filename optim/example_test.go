package optim_test

import (
	"context"
	"fmt"
	"log"

	"gonum.org/v1/gonum/optimize"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/optim"
)

func Example() {
	w := autodiff.NewParam(autodiff.Zeros(autodiff.Float32))
	opt := optim.NewAdam([]*autodiff.Param{w}, 0.2)
	opt.Schedule = optim.Warmup{Steps: 10, Then: optim.Cosine{Steps: 190}}
	tape := autodiff.NewTape()
	for range 200 {
		tape.Reset()
		tape.Param(w).AddConst(-3).Square().Backward()
		if err := opt.Step(tape); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%.2f\n", w.Array().At())
	// Output: 3.00
}

func ExampleAccumulator() {
	w := autodiff.NewParam(autodiff.Zeros(autodiff.Float64))
	params := []*autodiff.Param{w}
	sum, tape := optim.NewAccumulator(params), autodiff.NewTape()
	for _, part := range [][]float64{{1, 2, 3}, {10}} {
		tape.Reset()
		tape.Param(w).Sub(tape.Const(autodiff.NewArray(part))).Square().Mean().Backward()
		if err := sum.Add(tape, float64(len(part))); err != nil {
			log.Fatal(err)
		}
	}
	err := optim.NewSGD(params, 0.5).Step(sum)
	fmt.Println(w.Array().At(), err)
	// Output: 4 <nil>
}

func ExampleDescent_Scalars() {
	cost := func(x []autodiff.Scalar) autodiff.Scalar { return x[0].Exp().Sub(x[0].Scale(2)) }
	out, err := optim.Descent{Rate: 0.1}.Scalars(context.Background(), cost, []float64{0})
	fmt.Printf("%s at %.4f %v\n", out.Reason, out.At, err)
	// Output: settled at [0.6931] <nil>
}

func ExampleProblem() {
	problem := optim.Problem(func(x []autodiff.Scalar) autodiff.Scalar {
		return x[0].AddConst(-1).Square().Add(x[1].Sub(x[0].Square()).Square().Scale(100))
	})
	result, err := optimize.Minimize(problem, []float64{-1.2, 1}, nil, &optimize.Newton{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.4f\n", result.X)
	// Output: [1.0000 1.0000]
}
