package autodiff_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/backtape/backtape/autodiff"
)

func TestConstructorsAndStrings(t *testing.T) {
	matrix, tape := autodiff.NewArray([]float32{1, 2, 3, 4.5}, 2, 2), autodiff.NewTape()
	frozen := autodiff.NewWeights(matrix)
	frozen.Frozen = true
	for want, got := range map[string]fmt.Stringer{
		"float32[] 0":                         autodiff.Zeros(f32),
		"float64[2] [7 7]":                    autodiff.Full(f64, 7, 2),
		"float64[3] [3 2 1]":                  autodiff.Range(f64, 3, 0, -1),
		"float64[3] [1 1.1 1.2]":              autodiff.Range(f64, 1, 1.3, 0.1),
		"float64[0] []":                       autodiff.Range(f64, 1, 0, 1),
		"float32[1000] [0 1 2 … 997 998 999]": autodiff.Range(f32, 0, 1000, 1),
		"float64[3] [-1 0.5 2]":               autodiff.Linspace(f64, -1, 2, 3),
		"float64[2 2]\n[[1 0]\n [0 1]]":       autodiff.Identity(f64, 2),
		"float64[4] [1 2 3 4.5]":              matrix.Reshape(-1).Cast(f64),
		"float32[2 1]\n[[2]\n [4.5]]":         matrix.Take(1, []int{-1}),
		"float32[2 2]\n[[1 2]\n [3 4.5]]":     frozen.Clone(),
		"x: float32[2] [2 4.5]":               tape.Var(matrix).Select(1, 1).Named("x"),
		"0.25":                                tape.Scalar(0.25),
	} {
		same(t, "String", got.String(), want)
	}
	same(t, "a clone is frozen", frozen.Clone().Frozen, true)
	same(t, "ArgMax and ArgMin", [][]int{tape.Const(matrix).ArgMax(0), tape.Full(f32, 1, 2, 3).ArgMin(-1)}, [][]int{{1, 1}, {0, 0}})
	refuses(t, func() { autodiff.NewArray(list{1, 2, 3}, 2, 2) }, "NewArray", "3 values", "[2 2]")
	refuses(t, func() { frozen.Set(matrix.Cast(f64)) }, "Set", "float32[2 2]", "float64[2 2]")
	refuses(t, func() { autodiff.RandomUniform(rand.NewPCG(1, 1), f64, 1, 0) }, "RandomUniform")
	refuses(t, func() { autodiff.RandomNormal(rand.NewPCG(1, 1), f64, 0, -1) }, "RandomNormal")
}
