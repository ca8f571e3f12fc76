package autodiff_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/backtape/backtape/autodiff"
)

func logistic(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func TestTheDeltaRule(t *testing.T) {
	weights, inputs, target := list{0.4, -0.7, 0.2}, list{1, 0.5, -2}, 1.0
	w := autodiff.NewTape().Scalars(weights)
	autodiff.DotConst(w, inputs).Sigmoid().AddConst(-target).Square().Scale(0.5).Backward()

	// ∂E/∂Wᵢ = −(t − y)·xᵢ·σ′(in), and σ′ = y(1 − y).
	y := logistic(floats.Dot(weights, inputs))
	near(t, "gradient", mapped(w, scalar.Grad), floats.ScaleTo(make(list, 3), -(target-y)*y*(1-y), inputs), accuracy[f64])
}

// network is the weights and then the biases of each layer a = σ(Wa + b). Its cost is ½Σ(t − y)².
type network []*autodiff.Array

func newNetwork(sizes ...int) (n network) {
	for layer, out := range sizes[1:] {
		n = append(n, normals(uint64(10+layer), out, sizes[layer]), normals(uint64(20+layer), out))
	}
	return n
}

// byFormula is backpropagation by hand, for one example.
func (n network) byFormula(input, target list) (gradient list) {
	activations := []list{input}
	for layer := range slices.Chunk(n, 2) {
		in, out := activations[len(activations)-1], layer[1].Float64s()
		for j := range out {
			out[j] = logistic(floats.Dot(layer[0].Take(0, []int{j}).Float64s(), in) + out[j])
		}
		activations = append(activations, out)
	}
	blame := floats.SubTo(make(list, len(target)), activations[len(n)/2], target)
	for layer := len(n)/2 - 1; layer >= 0; layer-- {
		in, out := activations[layer], activations[layer+1]
		var ofWeights, deltas list
		earlier := make(list, len(in))
		for j, a := range out {
			delta := blame[j] * a * (1 - a)
			deltas = append(deltas, delta)
			for k := range in {
				ofWeights = append(ofWeights, delta*in[k])
				earlier[k] += n[2*layer].At(j, k) * delta
			}
		}
		gradient, blame = slices.Concat(ofWeights, deltas, gradient), earlier
	}
	return gradient
}

func (n network) byScalars(input, target list) list {
	tape := autodiff.NewTape()
	var all []scalar
	activations := mapped(input, tape.ScalarConst)
	for layer := range slices.Chunk(n, 2) {
		w, b, in := tape.Scalars(layer[0].Float64s()), tape.Scalars(layer[1].Float64s()), activations
		all, activations = slices.Concat(all, w, b), nil
		for j := range b {
			activations = append(activations, autodiff.Dot(w[j*len(in):][:len(in)], in).Add(b[j]).Sigmoid())
		}
	}
	for j, y := range activations {
		activations[j] = y.AddConst(-target[j]).Square()
	}
	autodiff.Sum(activations).Scale(0.5).Backward()
	return mapped(all, scalar.Grad)
}

// byTensors takes the mean of the cost over rows of examples.
func (n network) byTensors(dtype autodiff.DType, inputs, targets *autodiff.Array) list {
	tape := autodiff.NewTape()
	var all []tensor
	a := tape.Const(inputs.Cast(dtype))
	for layer := range slices.Chunk(n, 2) {
		w, b := tape.Param(autodiff.NewWeights(layer[0].Cast(dtype))), tape.Param(autodiff.NewParam(layer[1].Cast(dtype)))
		all, a = append(all, w, b), a.MatMul(w.Transpose(0, 1)).Add(b).Sigmoid()
	}
	a.Sub(tape.Const(targets.Cast(dtype))).Square().Sum(1).Scale(0.5).Mean().Backward()
	return gradientsOf(all)
}

func TestBackpropagationByHandByScalarsAndByTensors(t *testing.T) {
	const examples = 7
	n, inputs, targets := newNetwork(5, 19, 4, 3), normals(1, examples, 5), normals(2, examples, 3)
	var each []list
	for i := range examples {
		input, target := inputs.Take(0, []int{i}), targets.Take(0, []int{i})
		want := n.byFormula(input.Float64s(), target.Float64s())
		each = append(each, n.byTensors(f64, input, target))
		near(t, "scalars", n.byScalars(input.Float64s(), target.Float64s()), want, 1e-10)
		near(t, "tensors", each[i], want, 1e-10)
	}
	mean := make(list, len(each[0]))
	for _, gradient := range each {
		floats.AddScaled(mean, 1.0/examples, gradient)
	}
	for _, dtype := range dtypes {
		nearInScale(t, "the batch's gradient", n.byTensors(dtype, inputs, targets), mean, accuracy[dtype]/10)
	}
}
