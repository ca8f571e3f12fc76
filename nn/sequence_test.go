package nn_test

import (
	"math"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

func eachRecurrent(t *testing.T, test func(t *testing.T, layer recurrent), options ...nn.Option) {
	t.Run("LSTM", func(t *testing.T) { test(t, nn.NewLSTM(initializer(1), 3, 2, options...)) })
	t.Run("GRU", func(t *testing.T) { test(t, nn.NewGRU(initializer(1), 3, 2, options...)) })
}

func TestStateOutlivesItsTape(t *testing.T) {
	eachRecurrent(t, func(t *testing.T, layer recurrent) {
		tape, x := autodiff.NewTape(), random(2, 5, 3)
		want := layer.Forward(tape.Const(x)).Slice(1, 2, 5).Array()
		head := tape.Var(x)
		_, state := layer.Run(head.Slice(1, 0, 2), nil)
		rest := func(tape *autodiff.Tape, state *nn.RecurrentState) tensor {
			y, _ := layer.Run(tape.Const(x).Slice(1, 2, 5), state, []int{}...)
			equal(t, "the continuation", want, y.Array(), within(1e-14))
			return y
		}
		reachesHead := func(y tensor) bool {
			y.Sum().Backward()
			return head.Grad().Norm().Item() > 0
		}
		equal(t, "a live state carries gradients", true, reachesHead(rest(tape, state)))
		equal(t, "a detached state carries gradients", false, reachesHead(rest(tape, state.Detach())))
		rest(autodiff.NewTape(autodiff.Inference()), state)
		tape.Reset()
		rest(tape, state).Sum().Backward()
	}, nn.Layers(2))
}

func TestRecurrentLayersNeverReadPadding(t *testing.T) {
	eachRecurrent(t, func(t *testing.T, layer recurrent) {
		results := func(padding float64) (all []*autodiff.Array) {
			tape := autodiff.NewTape()
			x := tape.Const(random(2, 2, 3)).Pad(1, 0, 1, padding)
			y, state := layer.Run(x, nil, 2, 0)
			equal(t, "an empty sequence's outputs and state", 0, y.Select(0, 1).Norm().Add(state.Hidden(tape).Select(1, 1).Norm()).Item())
			joined(state, y).Sum().Backward()
			for _, p := range nn.Params(layer) {
				all = append(all, tape.Param(p).Grad().Array())
			}
			return append(all, y.Array())
		}
		equal(t, "gradients and outputs", results(0), results(math.NaN()))
	}, nn.Layers(2), nn.Bidirectional())
}

func TestCacheMatchesTheWholeSequence(t *testing.T) {
	for _, dtype := range []autodiff.DType{autodiff.Float32, autodiff.Float64} {
		block := nn.NewTransformerBlock(nn.NewInitializer(1, dtype), 4, 2, 6, nn.Causal(), nn.PreNorm())
		tape, x := autodiff.NewTape(autodiff.Inference()), random(2, 7, 4).Cast(dtype)
		padding := [][]bool{{0: true, 6: false}, {6: false}}
		want := block.Run(tape.Const(x), nn.AttentionInputs{Padding: padding}).Array()
		var cache nn.KVCache
		for range 2 {
			for _, to := range []int{3, 4, 6, 7} {
				tape.Reset()
				from := cache.Len()
				got := block.Run(tape.Const(x).Slice(1, from, to), nn.AttentionInputs{Cache: &cache, Padding: [][]bool{padding[0][:to], padding[1][:to]}})
				equal(t, "outputs", tape.Const(want).Slice(1, from, to).Array(), got.Array(), within(1e-6))
			}
			cache.Reset()
		}
	}
}

func TestCopiesOfACacheAreIndependent(t *testing.T) {
	layer, tape := nn.NewMultiHeadAttention(initializer(1), 4, 2, nn.Causal()), autodiff.NewTape(autodiff.Inference())
	x := tape.Const(random(1, 20, 4))
	want := layer.Forward(x)
	var cache nn.KVCache
	for i := range 20 {
		fork, next := cache, x.Slice(1, i, i+1)
		equal(t, "output", want.Slice(1, i, i+1).Array(), layer.Run(next, nn.AttentionInputs{Cache: &cache}).Array(), within(1e-14))
		layer.Run(next.Neg(), nn.AttentionInputs{Cache: &fork})
	}
	equal(t, "Params in a cache", 0, len(nn.Params(cache)))
}

func TestRefusedCallLeavesTheCache(t *testing.T) {
	layer, tape := nn.NewMultiHeadAttention(initializer(1), 4, 2), autodiff.NewTape()
	x, in := tape.Const(random(2, 3, 4)), nn.AttentionInputs{Cache: new(nn.KVCache)}
	layer.Run(x, in)
	wantError(t, autodiff.Try(func() { nn.Clone(layer).Run(x, in) }), "another layer")
	wantError(t, autodiff.Try(func() { layer.Run(x.Slice(0, 0, 1), in) }), "a batch of 2")
	in.Lengths = []int{7, 7}
	wantError(t, autodiff.Try(func() { layer.Run(x, in) }), "outside 0 to 6")
	equal(t, "length", 3, in.Cache.Len())
}

// A dropout too rare to happen selects the written-out attention, which must agree with the fused one.
func TestQueriesThatSeeNothing(t *testing.T) {
	for name, inputs := range map[string]func(keys tensor) nn.AttentionInputs{
		"masked": func(keys tensor) nn.AttentionInputs {
			return nn.AttentionInputs{Keys: keys, Padding: [][]bool{{0: true, 2: false}}}
		},
		"length 0":   func(keys tensor) nn.AttentionInputs { return nn.AttentionInputs{Keys: keys, Lengths: []int{0}} },
		"fewer keys": func(keys tensor) nn.AttentionInputs { return nn.AttentionInputs{Keys: keys.Slice(1, 0, 2)} },
		"no keys":    func(keys tensor) nn.AttentionInputs { return nn.AttentionInputs{Keys: keys.Slice(1, 0, 0)} },
	} {
		t.Run(name, func(t *testing.T) {
			results := func(dropout float64) []*autodiff.Array {
				layer, tape := nn.NewMultiHeadAttention(initializer(1), 4, 2, nn.Causal(), nn.DropoutRate(dropout)), autodiff.NewTape(autodiff.Seed(1))
				queries, keys := tape.Var(random(1, 3, 4)), tape.Var(random(1, 3, 4))
				y := layer.Run(queries, inputs(keys))
				y.Sin().Sum().Backward()
				equal(t, "the first query's output", make([]float64, 4), y.Select(1, 0).Float64s())
				equal(t, "its gradient", make([]float64, 4), queries.Grad().Select(1, 0).Float64s())
				return []*autodiff.Array{y.Array(), queries.Grad().Array(), keys.Grad().Array()}
			}
			equal(t, "output and gradients", results(0), results(1e-15), within(1e-13))
		})
	}
}

func TestAMaskFromAComparisonIsRefused(t *testing.T) {
	tape, layer := autodiff.NewTape(), nn.NewMultiHeadAttention(initializer(1), 4, 2)
	in := nn.AttentionInputs{Mask: tape.Const(autodiff.Identity(autodiff.Float64, 3))}
	wantError(t, autodiff.Try(func() { layer.Run(tape.Const(random(1, 3, 4)), in) }), "only 0 and 1")
}
