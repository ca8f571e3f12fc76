// Xor trains a sigmoid network on exclusive or, which no single neuron can learn.
// It shows the bare training loop.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

var (
	inputs  = autodiff.NewArray([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2)
	targets = autodiff.NewArray([]float32{0, 1, 1, 0}, 4, 1)
)

func train(seed uint64, progress io.Writer) (nn.Module, error) {
	ini := nn.NewInitializer(seed, autodiff.Float32)
	model := nn.Sequential{nn.NewDense(ini, 2, 8), nn.Sigmoid{}, nn.NewDense(ini, 8, 1), nn.Sigmoid{}}
	opt := optim.NewSGD(nn.Params(model), 4)
	tape := autodiff.NewTape()
	for step := range 3001 {
		tape.Reset()
		loss := nn.MSE(model.Forward(tape.Const(inputs)), tape.Const(targets))
		loss.Backward()
		if err := opt.Step(tape); err != nil {
			return nil, err
		}
		if step%500 == 0 {
			_, _ = fmt.Fprintf(progress, "step %4d  loss %.5f\n", step, loss.Item())
		}
	}
	return model, nil
}

func predict(model nn.Module) []float64 {
	return model.Forward(autodiff.NewTape(autodiff.Inference()).Const(inputs)).Float64s()
}

func main() {
	model, err := train(1, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
	for i, y := range predict(model) {
		fmt.Printf("%v xor %v = %.3f\n", inputs.At(i, 0), inputs.At(i, 1), y)
	}
}
