package train_test

import (
	"context"
	"fmt"
	"log"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/nn/data"
	"github.com/backtape/backtape/nn/train"
	"github.com/backtape/backtape/optim"
)

func ExampleFit() {
	xor := train.Examples{BatchSize: 4, Data: data.Dataset{
		Inputs: autodiff.NewArray([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2),
		Labels: []int{0, 1, 1, 0},
	}}
	ini := nn.NewInitializer(1, autodiff.Float32)
	model := nn.Sequential{nn.NewDense(ini, 2, 8), nn.Tanh{}, nn.NewDense(ini, 8, 2)}
	_, err := train.Fit(context.Background(), train.Config{
		Model:     model,
		Objective: train.Classify(model),
		Optimizer: optim.NewAdam(nn.Params(model), 0.05),
		Train:     xor,
		Epochs:    100,
		Seed:      1,
	})
	if err != nil {
		log.Fatal(err)
	}
	metrics, err := train.Evaluate(context.Background(), train.Classify(model), xor)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("accuracy", metrics.Accuracy)
	fmt.Print(metrics.Confusion.Table([]string{"same", "different"}))
	// Output:
	// accuracy 1
	//   true\predicted  same  different
	//             same     2          0
	//        different     0          2
}
