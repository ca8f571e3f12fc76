package fused

import (
	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

// Ignored is the label of a row that CrossEntropy leaves out.
const Ignored = -1

var likelihoodOp = &autodiff.Op{
	Name: "CrossEntropy", Forward: kernel(backend.NegativeLogLikelihood), Backward: kernel(backend.NegativeLogLikelihoodBackward),
	Plain: func(a autodiff.Applied) tensor {
		s := a.Settings()
		return weightedMean(a.Input(0), s.Ints, s.Floats, func(label, class int) bool { return label == class })
	},
}

// CrossEntropy returns the mean of −LogSoftmax(logits)[label], with the classes on
// the last axis and a label for each row. With a weight for each class the mean is
// weighted, and smoothing moves that share of each target evenly to all classes.
// The result is 0 if every label is Ignored.
func CrossEntropy(logits autodiff.Tensor, labels []int, weights []float64, smoothing float64) autodiff.Tensor {
	const op = "CrossEntropy"
	if logits.Rank() == 0 {
		panic(errorf(op, "logits of shape [] have no axis of classes"))
	}
	classes := logits.Dim(-1)
	if len(weights) != 0 && len(weights) != classes {
		panic(errorf(op, "%d class weights for logits of shape %v", len(weights), logits.Shape()))
	}
	if !(smoothing >= 0 && smoothing <= 1) {
		panic(errorf(op, "label smoothing %v is not between 0 and 1", smoothing))
	}
	for row, label := range labels {
		if label < Ignored || label >= classes {
			panic(errorf(op, "label %d, of row %d, is not a class of logits of shape %v", label, row, logits.Shape()))
		}
	}
	logProbabilities := logits.LogSoftmax(-1)
	loss := likelihoodOp.ApplyWith(autodiff.Settings{Ints: labels, Floats: weights}, logProbabilities)
	if smoothing == 0 || classes == 0 {
		return loss
	}
	overAll := weightedMean(logProbabilities, labels, weights, func(int, int) bool { return true })
	return loss.Scale(1 - smoothing).Add(overAll.Scale(smoothing / float64(classes)))
}

// weightedMean sums −weight·x over the chosen classes of each row, and divides by the labels' total weight.
func weightedMean(x tensor, labels []int, weights []float64, chosen func(label, class int) bool) tensor {
	weight := func(class int) float64 {
		if len(weights) == 0 {
			return 1
		}
		return weights[class]
	}
	classes, factors, total := x.Dim(-1), make([]float64, x.Size()), 0.0
	for row, label := range labels {
		if label == Ignored {
			continue
		}
		total += weight(label)
		for class := range classes {
			if chosen(label, class) {
				factors[row*classes+class] = weight(class)
			}
		}
	}
	if total == 0 {
		return autodiff.Where(x.Tape().Full(x.DType(), 0), x, x.Tape().Full(x.DType(), 0)).Sum()
	}
	f := x.Tape().Const(autodiff.NewArray(factors, x.Shape()...)).Cast(x.DType())
	return autodiff.Where(f, x, f).Mul(f).Sum().Scale(-1 / total) // Where keeps 0·∞ out
}
