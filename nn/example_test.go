package nn_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

func Example() {
	ini := nn.NewInitializer(1, autodiff.Float32)
	model := nn.Sequential{nn.NewConv2D(ini, 1, 4, 3, nn.Padding(1)), nn.ReLU{}, nn.MaxPool2D{Size: 2}, nn.Flatten{}, nn.NewDense(ini, 64, 10)}

	tape := autodiff.NewTape()
	logits := model.Forward(tape.Const(ini.Uniform(0, 1, 2, 1, 8, 8)))
	nn.CrossEntropy(logits, []int{3, 7}).Backward()
	for key, p := range nn.NamedParams(model) {
		fmt.Println(key, tape.Param(p).Grad().Shape())
	}
	// Output:
	// 0.weight [4 1 3 3]
	// 0.bias [4]
	// 4.weight [10 64]
	// 4.bias [10]
}

func ExampleSummary() {
	ini := nn.NewInitializer(1, autodiff.Float32)
	model := struct {
		Tokens *nn.Embedding
		Norm   *nn.RMSNorm
		Head   *nn.Dense
	}{nn.NewEmbedding(ini, 100, 8), nn.NewRMSNorm(ini, 8), nn.NewDense(ini, 8, 100)}
	model.Head.Weight = model.Tokens.Weight
	nn.Freeze(model.Norm)
	fmt.Print(nn.Summary(model))
	// Output:
	// key            layer      shape           values
	// tokens.weight  Embedding  float32[100 8]  800
	// norm.weight    RMSNorm    float32[8]      8 (frozen)
	// head.weight    Dense      float32[100 8]  800 (tied to tokens.weight)
	// head.bias      Dense      float32[100]    100
	// 908 parameters: 900 trainable, 8 frozen; 0 running statistics
}

func ExamplePartial() {
	ini := nn.NewInitializer(1, autodiff.Float32)
	var file bytes.Buffer
	if err := nn.SaveTo(&file, nn.Sequential{nn.NewDense(ini, 4, 8), nn.NewDense(ini, 8, 10, nn.NoBias())}); err != nil {
		log.Fatal(err)
	}

	model := nn.Sequential{nn.NewDense(ini, 4, 8), nn.NewDense(ini, 8, 3)}
	var skipped nn.Mismatch
	if err := nn.LoadFrom(&file, model, nn.Partial(&skipped)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(skipped.Missing, skipped.Misshapen)
	// Output: [1.bias] [{1.weight [10 8] [3 8]}]
}

func ExampleLSTM_Run() {
	ini := nn.NewInitializer(1, autodiff.Float32)
	lstm, tape := nn.NewLSTM(ini, 3, 5, nn.Layers(2)), autodiff.NewTape()
	var state *nn.RecurrentState
	for range 2 {
		tape.Reset()
		var y autodiff.Tensor
		y, state = lstm.Run(tape.Const(ini.Normal(0, 1, 4, 10, 3)), state)
		fmt.Println(y.Shape(), state.Hidden(tape).Shape())
	}
	// Output:
	// [4 10 5] [2 4 5]
	// [4 10 5] [2 4 5]
}

func ExampleKVCache() {
	ini := nn.NewInitializer(1, autodiff.Float32)
	block, tape := nn.NewTransformerBlock(ini, 8, 2, 32, nn.Causal()), autodiff.NewTape(autodiff.Inference())
	var cache nn.KVCache
	for _, positions := range []int{5, 1, 1} { // a prompt, then one token at a time
		tape.Reset()
		y := block.Run(tape.Const(ini.Normal(0, 1, 1, positions, 8)), nn.AttentionInputs{Cache: &cache})
		fmt.Println(y.Shape(), cache.Len())
	}
	// Output:
	// [1 5 8] 5
	// [1 1 8] 6
	// [1 1 8] 7
}
