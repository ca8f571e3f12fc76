package data_test

import (
	"fmt"
	"log"
	"math"
	"path/filepath"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/nn/data"
	"github.com/backtape/backtape/optim"
)

func TestStandardizeTable(t *testing.T) {
	for _, dtype := range []autodiff.DType{f32, f64} {
		// An ordinary column, a constant one, and one far from zero.
		inputs := autodiff.NewArray([]float64{1, 0.1, 1e6, 5, 0.1, 1e6 + 1}, 2, 3).Cast(dtype)
		layer, err := data.FitStandardize(inputs, -1)
		must(t, err)
		tape := autodiff.NewTape()
		x := tape.Var(inputs)
		y := layer.Forward(x)
		same(t, []float64{-1, 0, -1, 1, 0, 1}, y.Float64s())
		same(t, inputs, layer.Inverse(y).Array())
		y.Sum().Backward()
		same(t, []float64{0.5, 1, 2, 0.5, 1, 2}, x.Grad().Float64s())
		same(t, inputs, data.NewStandardize(dtype, 3).Forward(x).Array())
		panicsWith(t, "[2 1]", func() { layer.Forward(tape.Const(autodiff.Zeros(dtype, 2, 1))) })
	}
}

func TestStandardizeChannels(t *testing.T) {
	layer, err := data.FitStandardize(autodiff.NewArray([]float32{0, 0, 1, 7, 4, 4, 7, 1}, 2, 2, 1, 2), 1)
	must(t, err)
	same(t, autodiff.NewArray([]float32{2, 4}, 2, 1, 1), layer.Mean.Array())
	same(t, autodiff.NewArray([]float32{2, 3}, 2, 1, 1), layer.Scale.Array())
}

func TestStandardizeIsSavedAndNeverTrains(t *testing.T) {
	inputs := autodiff.NewArray([]float32{10, 1, 30, 7}, 2, 2)
	layer, err := data.FitStandardize(inputs, -1)
	must(t, err)
	model := nn.Sequential{layer, nn.NewDense(nn.NewInitializer(1, f32), 2, 1)}
	nn.Unfreeze(model)
	tape := autodiff.NewTape()
	model.Forward(tape.Const(inputs)).Square().Sum().Backward()
	must(t, optim.NewSGD(nn.Params(model), 0.1).Step(tape))
	path := filepath.Join(t.TempDir(), "model.safetensors")
	must(t, nn.Save(path, model))

	blank := data.NewStandardize(f32, 2)
	loaded := nn.Sequential{blank, nn.NewDense(nn.NewInitializer(2, f32), 2, 1)}
	must(t, nn.Load(path, loaded))
	same(t, []float32{20, 4}, blank.Mean.Array().Float32s())
	same(t, []float32{10, 3}, blank.Scale.Array().Float32s())
	same(t, model.Forward(tape.Const(inputs)).Array(), loaded.Forward(tape.Const(inputs)).Array())
}

func TestStandardizeRefusals(t *testing.T) {
	_, err := data.FitStandardize(autodiff.NewArray([]float64{1, math.Inf(1)}, 1, 2), 1)
	failsWith(t, err, "feature 1")
	for _, shape := range [][]int{{0, 2}, {3}, {}} {
		_, err = data.FitStandardize(autodiff.Zeros(f32, shape...), -1)
		failsWith(t, err, fmt.Sprint(shape))
	}
}

func ExampleFitStandardize() {
	inputs := autodiff.NewArray([]float32{10, 7, 30, 7}, 2, 2)
	layer, err := data.FitStandardize(inputs, -1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(layer.Forward(autodiff.NewTape().Const(inputs)).Float32s())
	// Output: [-1 0 1 0]
}
