package fused

import (
	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

var layerNormOp, rmsNormOp = rowNorm("LayerNorm"), rowNorm("RMSNorm")

func rowNorm(name string) *autodiff.Op {
	return &autodiff.Op{
		Name: name, Forward: kernel(backend.LayerNorm), Backward: kernel(backend.LayerNormBackward),
		Plain: func(a autodiff.Applied) tensor {
			s := a.Settings().Floats
			return standardized(a.Input(0), s[0] == 1, s[1], -1).Mul(a.Input(1)).Add(a.Input(2))
		},
	}
}

func standardized(x tensor, centred bool, epsilon float64, axes ...int) tensor {
	for range 2 * flag(centred) { // the second round removes the first mean's rounding error
		x = x.Sub(x.KeepDims().Mean(axes...))
	}
	return x.Div(x.Square().KeepDims().Mean(axes...).AddConst(epsilon).Sqrt())
}

// LayerNorm returns (x − mean)/√(variance + epsilon)·weight + bias over the last
// axis. Weight and bias are optional.
func LayerNorm(x, weight, bias autodiff.Tensor, epsilon float64) autodiff.Tensor {
	return normalizeRows(layerNormOp, x, weight, bias, epsilon)
}

// RMSNorm returns x/√(mean x² + epsilon)·weight over the last axis. Weight is optional.
func RMSNorm(x, weight autodiff.Tensor, epsilon float64) autodiff.Tensor {
	return normalizeRows(rmsNormOp, x, weight, tensor{}, epsilon)
}

func normalizeRows(op *autodiff.Op, x, weight, bias tensor, epsilon float64) tensor {
	if x.Rank() == 0 {
		panic(errorf(op.Name, "an input of shape [] has no axis to normalise"))
	}
	n, centred := x.Dim(-1), op == layerNormOp
	weight, bias = orFull(op.Name, "the weight", weight, x, 1, n), orFull(op.Name, "the bias", bias, x, 0, n)
	if x.Size() == 0 || n > backend.LongestRow {
		return standardized(x, centred, epsilon, -1).Mul(weight).Add(bias)
	}
	return op.ApplyWith(autodiff.Settings{Floats: []float64{float64(flag(centred)), epsilon}}, x, weight, bias)
}

var (
	momentsOp   = &autodiff.Op{Name: "Moments", Forward: kernel(backend.ChannelMoments)}
	batchNormOp = &autodiff.Op{
		Name: "BatchNorm", Forward: kernel(backend.BatchNorm), Backward: kernel(backend.BatchNormBackward),
		Plain: func(a autodiff.Applied) tensor {
			x, axes := a.Input(0), []int{0}
			for axis := 2; axis < x.Rank(); axis++ {
				axes = append(axes, axis)
			}
			return ScaleChannels(standardized(x, true, a.Settings().Floats[0], axes...), a.Input(1), a.Input(2))
		},
	}
	mulAddOp = &autodiff.Op{
		Name: "ScaleChannels", Forward: kernel(backend.MulAdd),
		Derivative: func(a autodiff.Applied, g tensor, input int) tensor {
			if input == 2 {
				return g
			}
			return g.Mul(a.Input(1 - input))
		},
	}
)

func perChannel(op string, x, scale, shift tensor) (checkedScale, checkedShift tensor) {
	if x.Rank() < 2 {
		panic(errorf(op, "an input of shape %v is not [batch channels ...]", x.Shape()))
	}
	return orFull(op, "the weight", scale, x, 1, x.Dim(1)), orFull(op, "the bias", shift, x, 0, x.Dim(1))
}

// BatchNorm normalises each channel of x [batch, channels, ...] by the batch's own
// statistics, then applies the optional weight and bias. It also returns the mean
// and the biased variance, as constants. It needs at least two values a channel.
func BatchNorm(x, weight, bias autodiff.Tensor, epsilon float64) (y, mean, variance autodiff.Tensor) {
	weight, bias = perChannel("BatchNorm", x, weight, bias)
	if x.Size() < 2*x.Dim(1) {
		panic(errorf("BatchNorm", "training needs more than one value a channel, and the input has shape %v", x.Shape()))
	}
	moments := momentsOp.Apply(x.Detach())
	y = batchNormOp.ApplyWith(autodiff.Settings{Floats: []float64{epsilon}}, x, weight, bias, moments)
	return y, moments.Select(0, 0).Add(moments.Select(0, 1)), moments.Select(0, 2)
}

// ScaleChannels returns x·scale + shift in one pass, for x [batch, channels, ...]
// and optional vectors with a value for each channel.
func ScaleChannels(x, scale, shift autodiff.Tensor) autodiff.Tensor {
	scale, shift = perChannel("ScaleChannels", x, scale, shift)
	shape := [autodiff.MaxRank]int{x.Dim(1), 1, 1, 1, 1, 1, 1}
	return mulAddOp.Apply(x, scale.Reshape(shape[:x.Rank()-1]...), shift.Reshape(shape[:x.Rank()-1]...))
}
