// Package workload holds the eight benchmark workloads, written as a user would write them.
package workload

import (
	"fmt"
	"math/rand/v2"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/bench/internal/protocol"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

const sgdRate, adamRate = 0.1, 1e-3

// Names lists the workloads.
func Names() []string {
	return []string{"nielsen", "sigmoid", "relu", "wide", "lenet", "lstm", "gpt", "infer"}
}

// Workload is a seeded float32 model with one batch of random data.
type Workload struct {
	Params []*autodiff.Param
	// Forward returns the batch's loss, or for "infer" the model's output.
	Forward func(*autodiff.Tape) autodiff.Tensor
	// Optimizer is nil for "infer".
	Optimizer optim.Optimizer

	tape *autodiff.Tape
}

// New builds a workload with its batch multiplied by batchScale. It panics on an unknown name.
func New(name string, batchScale int) *Workload {
	ini := nn.NewInitializer(1, autodiff.Float32)
	switch name {
	case "nielsen":
		return regression(mlp(ini, nn.Sigmoid{}, 784, 30, 10), 10*batchScale, 784, 10)
	case "sigmoid":
		return regression(mlp(ini, nn.Sigmoid{}, 784, 256, 128, 10), 64*batchScale, 784, 10)
	case "relu":
		return classification(reluMLP(ini, 784, 512, 512, 10), 128*batchScale, 784)
	case "wide":
		return regression(reluMLP(ini, 1024, 2048, 2048, 1024), 512*batchScale, 1024, 1024)
	case "lenet":
		return classification(lenet(ini), 64*batchScale, 1, 28, 28)
	case "lstm":
		w := nextToken(recurrent(ini), 32*batchScale)
		w.Optimizer = optim.NewAdam(w.Params, adamRate)
		return w
	case "gpt":
		w := nextToken(gpt(ini), 12*batchScale)
		w.Optimizer = optim.NewAdamW(w.Params, adamRate)
		return w
	case "infer":
		model, x := reluMLP(ini, 784, 512, 512, 10), uniform(batchScale, 784)
		forward := func(t *autodiff.Tape) autodiff.Tensor { return model.Forward(t.Const(x)) }
		return &Workload{Params: nn.Params(model), Forward: forward, tape: autodiff.NewTape(autodiff.Inference())}
	}
	panic(fmt.Sprintf("unknown workload %q: want one of %v", name, Names()))
}

// Step trains on the batch once and returns its loss; for "infer" it reads the output and
// returns its first value. It panics if the optimizer refuses the step.
func (w *Workload) Step() float64 {
	w.tape.Reset()
	output := w.Forward(w.tape)
	if w.Optimizer == nil {
		return float64(output.Float32s()[0])
	}
	loss := output.Item()
	output.Backward()
	if err := w.Optimizer.Step(w.tape); err != nil {
		panic(err)
	}
	return loss
}

func regression(model nn.Module, batch, inputs, outputs int) *Workload {
	params, x, y := nn.Params(model), uniform(batch, inputs), uniform(batch, outputs)
	loss := func(t *autodiff.Tape) autodiff.Tensor { return nn.MSE(model.Forward(t.Const(x)), t.Const(y)) }
	return &Workload{params, loss, optim.NewSGD(params, sgdRate), autodiff.NewTape()}
}

func classification(model nn.Module, shape ...int) *Workload {
	params, x, labels := nn.Params(model), uniform(shape...), integers(shape[0], 10)
	loss := func(t *autodiff.Tape) autodiff.Tensor { return nn.CrossEntropy(model.Forward(t.Const(x)), labels) }
	return &Workload{params, loss, optim.NewAdam(params, adamRate), autodiff.NewTape()}
}

func nextToken(model *languageModel, batch int) *Workload {
	text := integers(batch*contextLength+1, tokens)
	ids, next := text[:len(text)-1], text[1:]
	loss := func(t *autodiff.Tape) autodiff.Tensor {
		return nn.CrossEntropy(model.Layers.Forward(model.Tokens.Lookup(t, ids, batch, contextLength)), next)
	}
	return &Workload{Params: nn.Params(model), Forward: loss, tape: autodiff.NewTape()}
}

func uniform(shape ...int) *autodiff.Array {
	size := protocol.Size(shape)
	source, values := rand.New(rand.NewPCG(1, uint64(size))), make([]float32, size)
	for i := range values {
		values[i] = source.Float32()
	}
	return autodiff.NewArray(values, shape...)
}

func integers(count, limit int) []int {
	source, values := rand.New(rand.NewPCG(2, uint64(count))), make([]int, count)
	for i := range values {
		values[i] = source.IntN(limit)
	}
	return values
}
