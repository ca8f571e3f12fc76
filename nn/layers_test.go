package nn_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/autodiff/gradcheck"
	"github.com/backtape/backtape/nn"
)

func TestInitialisation(t *testing.T) {
	ini := initializer(1)
	attention, lstm := nn.NewMultiHeadAttention(ini, 100, 4), nn.NewLSTM(ini, 9, 100)
	uniform := func(bound float64) [2]float64 { return [2]float64{bound / math.Sqrt(3), bound} }
	for name, c := range map[string]struct {
		values *autodiff.Array
		want   [2]float64 // the deviation and, if there is one, the bound
	}{
		"Dense":           {nn.NewDense(ini, 25, 400).Weight.Array(), uniform(0.2)},
		"Dense bias":      {nn.NewDense(ini, 4, 9000).Bias.Array(), uniform(0.5)},
		"Conv1D":          {nn.NewConv1D(ini, 5, 400, 5).Weight.Array(), uniform(0.2)},
		"Conv2D":          {nn.NewConv2D(ini, 8, 100, 5, nn.Groups(2)).Weight.Array(), uniform(0.1)},
		"ConvTranspose2D": {nn.NewConvTranspose2D(ini, 100, 4, 5).Weight.Array(), uniform(0.1)},
		"LSTM":            {lstm.Layers[0][0].InputWeight.Array(), uniform(0.1)},
		"attention in":    {attention.InProjWeight.Array(), uniform(math.Sqrt(6.0 / 400))},
		"attention out":   {attention.OutProj.Weight.Array(), uniform(0.1)},
		"XavierUniform":   {ini.XavierUniform(2, 50, 100, 4), uniform(0.2)},
		"KaimingUniform":  {ini.KaimingUniform(2, 50, 75, 4), uniform(0.2)},
		"Embedding":       {nn.NewEmbedding(ini, 100, 100).Weight.Array(), [2]float64{1}},
		"XavierNormal":    {ini.XavierNormal(2, 50, 150), [2]float64{0.2}},
		"KaimingNormal":   {ini.KaimingNormal(2, 50, 25, 2, 2), [2]float64{0.2}},
	} {
		values, deviation, bound := c.values.Float64s(), c.want[0], c.want[1]
		equal(t, name+" mean and deviation", []float64{0, 1}, []float64{stat.Mean(values, nil) / deviation, stat.StdDev(values, nil) / deviation}, within(0.04))
		if largest := floats.Norm(values, math.Inf(1)); bound > 0 && largest > bound || bound == 0 && largest < 3*deviation {
			t.Errorf("%s: the largest value is %v", name, largest)
		}
	}
	equal(t, "attention's biases", make([]float64, 400), slices.Concat(attention.InProjBias.Array().Float64s(), attention.OutProj.Bias.Array().Float64s()))
	equal(t, "BatchNorm", map[string]*autodiff.Array{
		"weight": autodiff.Full(autodiff.Float64, 1, 2), "bias": autodiff.Zeros(autodiff.Float64, 2),
		"running_var": autodiff.Full(autodiff.Float64, 1, 2), "running_mean": autodiff.Zeros(autodiff.Float64, 2),
		"num_batches_tracked": autodiff.Zeros(autodiff.Float64),
	}, stateOf(t, nn.NewBatchNorm(ini, 2)))
	equal(t, "one seed", stateOf(t, nn.NewGRU(initializer(5), 2, 3)), stateOf(t, nn.NewGRU(initializer(5), 2, 3)))
}

func TestMisuseNamesItsCause(t *testing.T) {
	ini, tape := initializer(1), autodiff.NewTape()
	x := func(shape ...int) tensor { return tape.Var(random(shape...)) }
	embedding, attention, lstm := nn.NewEmbedding(ini, 3, 2), nn.NewMultiHeadAttention(ini, 4, 2), nn.NewLSTM(ini, 3, 2)
	attend := func(in nn.AttentionInputs) func() { return func() { attention.Run(x(2, 3, 4), in) } }
	for want, f := range map[string]func(){
		`NewDense: the option "Stride" does not apply`: func() { nn.NewDense(ini, 1, 1, nn.Stride(2)) },
		`"OutputPadding" does not apply`:               func() { nn.NewConv2D(ini, 1, 1, 1, nn.OutputPadding(1)) },
		`CrossEntropy: the option "NoBias"`:            func() { nn.CrossEntropy(x(2), []int{0}, nn.NoBias()) },
		`the option "" does not apply`:                 func() { nn.NewGRU(ini, 1, 1, nn.Option{}) },
		"exclude each other":                           func() { nn.NewDense(ini, 1, 1, nn.NoBias(), nn.SharedBias()) },
		"sizes must be at least 1, not -2":             func() { nn.NewDense(ini, -2, 1) },
		"NewInitializer":                               func() { nn.NewDense(nil, 1, 1) },
		"take one number here":                         func() { nn.NewConv1D(ini, 1, 1, 1, nn.Padding(1, 2)) },
		"Stride: it must be at least 1":                func() { nn.Stride(0) },
		"2 groups do not divide":                       func() { nn.NewConv2D(ini, 3, 2, 1, nn.Groups(2)) },
		"3 heads do not divide":                        func() { nn.NewTransformerBlock(ini, 4, 3, 4) },
		"no fan-in":                                    func() { ini.XavierNormal(1, 3) },
		"layer 1 is nil":                               func() { nn.Sequential{nn.ReLU{}, nil}.Forward(x(1)) },
		"[2 5]":                                        func() { nn.NewDense(ini, 4, 1).Forward(x(2, 5)) },
		"want [batch, channels, length]":               func() { nn.NewConv1D(ini, 1, 1, 1).Forward(x(1, 5)) },
		"want [batch, 3, …]":                           func() { nn.NewBatchNorm(ini, 3, nn.NoAffine()).Forward(x(4, 1)) },
		"id -1, at position 1":                         func() { embedding.Lookup(tape, []int{0, -1}) },
		"id 3, at position 0":                          func() { embedding.Lookup(tape, []int{3}) },
		"Dropout: 1.5":                                 func() { nn.Dropout{P: 1.5}.Forward(x(1)) },
		"shape [3 1] and the target [3]":               func() { nn.MSE(x(3, 1), x(3)) },
		"label -1, at position 0":                      func() { nn.CrossEntropy(x(1, 2), []int{-1}) },
		"label -1, at position 1":                      func() { nn.CrossEntropy(x(2, 2), []int{0, -1}, nn.IgnoreLabel(0)) },
		"label 2,":                                     func() { nn.CrossEntropy(x(1, 2), []int{2}) },
		"[3 2]":                                        func() { nn.CrossEntropy(x(3, 2), []int{0}) },
		"not -1":                                       func() { nn.CrossEntropy(x(1, 2), []int{0}, nn.ClassWeights([]float64{1, -1})) },
		"want 0 to 1":                                  func() { nn.BinaryCrossEntropy(x(1), tape.Full(autodiff.Float64, -1, 1)) },
		"delta must be positive":                       func() { nn.Huber(x(1), x(1), 0) },
		"want [batch, time, features]":                 func() { lstm.Forward(x(2, 3)) },
		"the state has shape [1 5 2]":                  func() { lstm.Run(x(2, 1, 3), nn.NewRecurrentState(x(1, 5, 2), x(1, 5, 2))) },
		"the state has a cell":                         func() { nn.NewGRU(ini, 3, 2).Run(x(2, 1, 3), nn.NewRecurrentState(x(1, 2, 2), x(1, 2, 2))) },
		"the keys have shape [1 3 4]":                  attend(nn.AttentionInputs{Keys: x(1, 3, 4)}),
		"need Keys":                                    attend(nn.AttentionInputs{Values: x(2, 3, 4)}),
		"self-attention only":                          attend(nn.AttentionInputs{Keys: x(2, 3, 4), Cache: new(nn.KVCache)}),
		"1 Lengths":                                    attend(nn.AttentionInputs{Lengths: []int{1}}),
		"has length 4":                                 attend(nn.AttentionInputs{Lengths: []int{1, 4}}),
		"row 0 of Padding":                             attend(nn.AttentionInputs{Padding: make([][]bool, 2)}),
	} {
		wantError(t, autodiff.Try(f), want)
	}
}

func TestDropout(t *testing.T) {
	tape := autodiff.NewTape(autodiff.Seed(1))
	ones := tape.Full(autodiff.Float32, 1, 100, 100)
	first := nn.Dropout{P: 0.75}.Forward(ones)
	equal(t, "values", []float64{0, 4}, slices.Compact(slices.Sorted(slices.Values(first.Float64s()))))
	equal(t, "mean", 1, first.Mean().Item(), within(0.05))
	equal(t, "a second draw is the same", false, slices.Equal(first.Float64s(), nn.Dropout{P: 0.75}.Forward(ones).Float64s()))
	equal(t, "P of 1", 0, nn.Dropout{P: 1}.Forward(ones).Norm().Item())
	equal(t, "evaluated", ones.Array(), nn.Evaluated{Module: nn.Dropout{P: 0.75}}.Forward(ones).Array())
	equal(t, "training afterwards", true, tape.Training())
}

func TestLayersWithDropout(t *testing.T) {
	ini := initializer(1)
	for name, layer := range map[string]nn.Module{
		"Dropout":     nn.Sequential{nn.NewDense(ini, 4, 4), nn.Dropout{P: 0.5}, nn.Tanh{}},
		"LSTM":        nn.NewLSTM(ini, 4, 3, nn.Layers(2), nn.DropoutRate(0.5)),
		"GRU":         nn.NewGRU(ini, 4, 3, nn.Layers(2), nn.DropoutRate(0.5)),
		"attention":   nn.NewMultiHeadAttention(ini, 4, 2, nn.DropoutRate(0.5), nn.Causal()),
		"transformer": nn.Recomputed{Module: nn.NewTransformerBlock(ini, 4, 2, 3)},
	} {
		t.Run(name, func(t *testing.T) {
			output := func(tape *autodiff.Tape) tensor { return layer.Forward(tape.Const(random(2, 3, 4))) }
			must(t, gradcheck.Params(output, nn.Params(layer), gradcheck.SecondOrder(), gradcheck.Elements(8)))
			repeats := func(tape *autodiff.Tape) bool { return slices.Equal(output(tape).Float64s(), output(tape).Float64s()) }
			equal(t, "repeats in training", false, repeats(autodiff.NewTape(autodiff.Seed(1))))
			equal(t, "repeats in evaluation", true, repeats(autodiff.NewTape(autodiff.Evaluation())))
		})
	}
}

// Sizes past the kernels' tiles and blocks, where the fast gradient meets the plain form's.
func TestLargeLayers(t *testing.T) {
	ini := initializer(1)
	for name, c := range map[string]*layerCase{
		"Dense":           plain(dims(37, 131), nn.NewDense(ini, 131, 70)),
		"Conv2D":          plain(dims(3, 6, 13, 21), nn.NewConv2D(ini, 6, 18, 3, nn.Padding(1))),
		"Conv2D strided":  plain(dims(3, 6, 13, 37), nn.NewConv2D(ini, 6, 18, 3, nn.Stride(2), nn.Groups(3))),
		"ConvTranspose2D": plain(dims(2, 9, 7, 18), nn.NewConvTranspose2D(ini, 9, 7, 3, nn.Stride(2))),
		"BatchNorm":       plain(dims(5, 19, 41), nn.NewBatchNorm(ini, 19)),
		"LayerNorm":       plain(dims(70, 133), nn.NewLayerNorm(ini, 133)),
		"LSTM":            plain(dims(13, 4, 9), nn.NewLSTM(ini, 9, 21, nn.Bidirectional())),
		"GRU":             plain(dims(13, 4, 9), nn.NewGRU(ini, 9, 21, nn.Bidirectional())),
		"attention":       plain(dims(1, 139, 18), nn.NewMultiHeadAttention(ini, 18, 2, nn.Causal())),
	} {
		t.Run(name, func(t *testing.T) {
			c.X.Set(random(c.X.Shape()...))
			tape := autodiff.NewTape()
			y := c.output(tape)
			loss := nn.MSE(y, wave(y))
			loss.Backward()
			var inputs []tensor
			for _, p := range nn.Params(c) {
				inputs = append(inputs, tape.Param(p))
			}
			for i, want := range autodiff.Differentiate(loss, inputs...) {
				equal(t, "distance between the gradients", 0, want.Sub(inputs[i].Grad()).Norm().Item(), within(1e-12))
			}
		})
	}
}

func TestEmptyBatch(t *testing.T) {
	ini := initializer(1)
	model := nn.Sequential{
		nn.NewConv2D(ini, 1, 2, 3), nn.NewBatchNorm(ini, 2), nn.MaxPool2D{Size: 2}, nn.Flatten{}, nn.Unflatten{Shape: dims(2, 4)},
		nn.NewLSTM(ini, 4, 4), nn.NewGRU(ini, 4, 4), nn.NewTransformerBlock(ini, 4, 2, 3), nn.GlobalAvgPool{}, nn.NewDense(ini, 2, 5),
	}
	y := model.Forward(autodiff.NewTape(autodiff.Evaluation()).Const(random(0, 1, 6, 6)))
	equal(t, "shape", dims(0, 5), y.Shape())
	y.Sum().Backward()
}

func TestLayerNormDoesNotCancel(t *testing.T) {
	x := autodiff.NewTape().Const(autodiff.NewArray([]float32{10000, 10001, 10002}))
	y := nn.NewLayerNorm(nn.NewInitializer(1, autodiff.Float32), 3).Forward(x)
	equal(t, "output", []float64{-1.22474, 0, 1.22474}, y.Float64s(), within(1e-5))
}

func TestMaxPoolKeepsNaN(t *testing.T) {
	for position := range 4 {
		values := []float32{1, 2, 3, 4}
		values[position] = float32(math.NaN())
		if y := (nn.MaxPool2D{Size: 2}).Forward(autodiff.NewTape().Const(autodiff.NewArray(values, 1, 1, 2, 2))); !math.IsNaN(y.Item()) {
			t.Errorf("pooling %v gave %v", values, y)
		}
	}
}

func TestBatchNormStatisticsChangeOnlyByAGoodStep(t *testing.T) {
	ini, tape := initializer(1), autodiff.NewTape()
	norm := nn.NewBatchNorm(ini, 2)
	model := nn.Sequential{norm, nn.NewDense(ini, 2, 1)}
	before := stateOf(t, model)
	train := func(x *autodiff.Array) error {
		tape.Reset()
		model.Forward(tape.Const(x)).Square().Sum().Backward()
		return descend(tape, model)
	}

	wantError(t, autodiff.Try(func() { model.Forward(tape.Const(random(1, 2))) }), "BatchNorm")
	must(t, tape.Commit())
	equal(t, "after one value a channel", before, stateOf(t, model))

	if err := train(autodiff.NewArray([]float64{1, math.NaN(), 3, 4}, 2, 2)); !errors.Is(err, autodiff.ErrNotFinite) {
		t.Errorf("a step on NaN gave %v", err)
	}
	equal(t, "after a bad batch", before, stateOf(t, model))

	must(t, train(autodiff.NewArray([]float64{1, 2, 3, 8}, 2, 2)))
	must(t, tape.Commit())
	equal(t, "mean", []float64{0.2, 0.5}, norm.RunningMean.Array().Float64s(), within(1e-15))
	equal(t, "variance", []float64{1.1, 2.7}, norm.RunningVar.Array().Float64s(), within(1e-15))

	nn.Freeze(norm)
	before = stateOf(t, norm)
	must(t, train(random(3, 2)))
	equal(t, "frozen", before, stateOf(t, norm))
	x := tape.Const(random(3, 2))
	equal(t, "frozen output", nn.Evaluated{Module: norm}.Forward(x).Array(), norm.Forward(x).Array())

	nn.Unfreeze(norm)
	must(t, train(random(3, 2)))
	equal(t, "batches", 2, norm.NumBatchesTracked.Array().At())
}

func TestSequentialScopes(t *testing.T) {
	y := nn.Sequential{nn.Sequential{nn.NewDense(initializer(1), 2, 2)}}.Forward(autodiff.NewTape().Const(random(2)))
	var names []string
	for _, scope := range y.Inspect().Scopes() {
		names = append(names, scope.Name)
	}
	equal(t, "scopes", []string{"Sequential", "Dense"}, names)
}

func TestAnErrorSaysWhichLayerRefused(t *testing.T) {
	model := nn.Sequential{nn.ReLU{}, nn.Sequential{nn.NewDense(initializer(1), 3, 2)}}
	err := autodiff.Try(func() { model.Forward(autodiff.NewTape().Const(random(1, 2))) })
	wantError(t, err, "Linear", "(in layer 0 of a Sequential) (in layer 1 of a Sequential)")
}
