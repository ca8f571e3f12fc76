package nn_test

import (
	"errors"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

func TestPoolingBeforeReLUChangesNothing(t *testing.T) {
	layers := nn.Sequential{nn.ReLU{}, nn.MaxPool2D{Size: 2}, nn.ReLU{}, nn.ReLU{}, nn.MaxPool2D{Size: 2}}
	oneByOne := nn.Func(func(x autodiff.Tensor) autodiff.Tensor {
		for _, layer := range layers {
			x = layer.Forward(x)
		}
		return x
	})
	run := func(model nn.Module) [][]float64 {
		x := autodiff.NewTape().Var(random(3, 4, 8, 8))
		y := model.Forward(x.Add(x.Scale(2).Floor().Sub(x).Detach())) // whole numbers, so many ties and zeros
		y.AddConst(1).Square().Sum().Backward()
		return [][]float64{y.Float64s(), x.Grad().Float64s()}
	}
	if diff := cmp.Diff(run(oneByOne), run(layers)); diff != "" {
		t.Error(diff)
	}
}

// A small gradient lets Step judge a dense layer's input by its output.
func TestStepFindsABadInputBehindASmallGradient(t *testing.T) {
	for _, bad := range []float32{float32(math.NaN()), float32(math.Inf(1))} {
		weight, values := autodiff.NewWeights(autodiff.Zeros(autodiff.Float32, 4, 40)), make([]float32, 80)
		values[71] = bad
		tape := autodiff.NewTape()
		(&nn.Dense{Weight: weight}).Forward(tape.Const(autodiff.NewArray(values, 2, 40))).Sum().Scale(1e-6).Backward()
		if err := optim.NewSGD([]*autodiff.Param{weight}, 1).Step(tape); !errors.Is(err, autodiff.ErrNotFinite) {
			t.Errorf("with an input of %v, Step returned %v", bad, err)
		}
	}
}
