//go:build !race

package nn_test

import (
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

func TestForwardDoesNotAllocate(t *testing.T) {
	ini, tape := initializer(1), autodiff.NewTape()
	embedding, ids := nn.NewEmbedding(ini, 5, 4), []int{0, 1, 2, 1}
	model := nn.Sequential{
		nn.Flatten{}, nn.NewDense(ini, 8, 4), nn.Sigmoid{}, nn.Tanh{}, nn.ReLU{}, nn.LeakyReLU{}, nn.ELU{}, nn.GELU{}, nn.SiLU{},
		nn.Softplus{}, nn.Softmax{}, nn.NewLayerNorm(ini, 4), nn.Evaluated{Module: nn.NewDense(ini, 4, 3)},
	}
	forward := func() {
		tape.Reset()
		y := model.Forward(embedding.Lookup(tape, ids, 2, 2))
		nn.MSE(y, y)
		nn.CrossEntropy(y, ids[:2])
	}
	for range 5 {
		forward()
	}
	equal(t, "allocations", 0, testing.AllocsPerRun(20, forward))
}
