package train

import (
	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

// Objective runs a model on a batch and returns the mean loss. It may also return scores, with the
// classes on the last axis, which evaluation compares with the batch's Labels; otherwise the zero Tensor.
type Objective func(t *autodiff.Tape, b Batch) (loss, scores autodiff.Tensor)

// Classify is the cross-entropy between a model's logits for Inputs, and Labels.
func Classify(model nn.Module) Objective {
	return func(t *autodiff.Tape, b Batch) (loss, scores autodiff.Tensor) {
		need(b.Inputs != nil && b.Labels != nil, "Classify", "Inputs and Labels")
		logits := model.Forward(t.Const(b.Inputs))
		return nn.CrossEntropy(logits, b.Labels), logits
	}
}

// Regress is a mean cost, such as nn.MSE, between a model's output for Inputs, and Targets.
// If there are Labels too, as with one-hot Targets, evaluation also measures accuracy.
func Regress(model nn.Module, cost func(output, target autodiff.Tensor) autodiff.Tensor) Objective {
	return func(t *autodiff.Tape, b Batch) (loss, scores autodiff.Tensor) {
		need(b.Inputs != nil && b.Targets != nil, "Regress", "Inputs and Targets")
		output := model.Forward(t.Const(b.Inputs))
		return cost(output, t.Const(b.Targets)), output
	}
}

// NextToken is the cross-entropy of a language model on [Windows]. The model returns logits of
// shape [batch, length, vocabulary].
func NextToken(model func(t *autodiff.Tape, tokens []int, batch, length int) autodiff.Tensor) Objective {
	return func(t *autodiff.Tape, b Batch) (loss, scores autodiff.Tensor) {
		need(b.Tokens != nil && b.Labels != nil, "NextToken", "Tokens and Labels")
		logits := model(t, b.Tokens, b.Examples, len(b.Tokens)/b.Examples)
		return nn.CrossEntropy(logits, b.Labels), logits
	}
}

func need(present bool, op, fields string) {
	if !present {
		panic(&autodiff.Error{Op: op, Message: "the batch needs " + fields})
	}
}
