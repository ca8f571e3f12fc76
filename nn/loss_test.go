package nn_test

import (
	"math"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

func TestLossesAtAwkwardPoints(t *testing.T) {
	against := func(target float64, loss func(x, y tensor) tensor) nn.Func {
		return func(x tensor) tensor { return loss(x, x.Tape().Full(x.DType(), target, x.Shape()...)) }
	}
	binary := func(x, y tensor) tensor { return nn.BinaryCrossEntropy(x, y) }
	label := func(label int, options ...nn.Option) nn.Func {
		return func(x tensor) tensor { return nn.CrossEntropy(x, []int{label}, options...) }
	}
	for name, c := range map[string]struct {
		loss     nn.Func
		at       []float64
		value    float64
		gradient []float64
	}{
		"large logits":       {label(0), []float64{-500, 0, 500}, 1000, []float64{-1, 0, 1}},
		"huge equal logits":  {label(0), []float64{1e8, 1e8}, math.Ln2, []float64{-0.5, 0.5}},
		"a forbidden class":  {label(0), []float64{0, math.Inf(-1), 0}, math.Ln2, []float64{-0.5, 0, 0.5}},
		"all ignored":        {label(-100, nn.IgnoreLabel(-100)), []float64{1, 2}, 0, []float64{0, 0}},
		"binary at 0":        {against(1, binary), []float64{0}, math.Ln2, []float64{-0.5}},
		"binary, saturated":  {against(0, binary), []float64{-500, 500}, 250, []float64{0, 0.5}},
		"distance at 0":      {against(1, nn.MeanDistance), []float64{1, 1}, 0, []float64{0, 0}},
		"a vector's length":  {against(0, nn.MeanDistance), []float64{3, 4}, 5, []float64{0.6, 0.8}},
		"half squared error": {against(1, nn.HalfSquaredError), []float64{3, 4}, 6.5, []float64{2, 3}},
		"Huber at its joint": {against(0, func(x, y tensor) tensor { return nn.Huber(x, y, 2) }), []float64{-2}, 2, []float64{-2}},
	} {
		for _, dtype := range []autodiff.DType{autodiff.Float32, autodiff.Float64} {
			x := autodiff.NewTape().Var(autodiff.NewArray(c.at).Cast(dtype))
			loss := c.loss(x)
			loss.Backward()
			equal(t, name, c.value, loss.Item(), within(1e-6))
			equal(t, name+", gradient", c.gradient, x.Grad().Float64s(), within(1e-6))
			equal(t, name+", recorded gradient", c.gradient, autodiff.Differentiate(loss, x)[0].Float64s(), within(1e-6))
		}
	}
}

func TestSecondDerivativesAtZero(t *testing.T) {
	tape := autodiff.NewTape()
	x, zero := tape.Var(autodiff.Zeros(autodiff.Float64)), tape.Full(autodiff.Float64, 0)
	for want, loss := range map[float64]tensor{0.25: nn.BinaryCrossEntropy(x, zero), 1: nn.Huber(x, zero, 1), 2: nn.MSE(x, zero)} {
		equal(t, "curvature", want, autodiff.Differentiate(autodiff.Differentiate(loss, x)[0], x)[0].Item(), within(1e-15))
	}
}

func TestTinyBinaryCrossEntropyDoesNotCancel(t *testing.T) {
	tape := autodiff.NewTape()
	loss := nn.BinaryCrossEntropy(tape.Full(autodiff.Float32, -30), tape.Full(autodiff.Float32, 0))
	equal(t, "ratio", 1, loss.Item()/math.Exp(-30), within(1e-5))
}
