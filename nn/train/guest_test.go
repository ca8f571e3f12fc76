package train_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

func sigmoidNetwork(in, hidden int) nn.Sequential {
	ini := nn.NewInitializer(1, autodiff.Float32)
	return nn.Sequential{nn.NewDense(ini, in, hidden), nn.Sigmoid{}, nn.NewDense(ini, hidden, 10), nn.Sigmoid{}}
}

func uniform(shape ...int) *autodiff.Array {
	return autodiff.RandomUniform(rand.NewPCG(1, 2), autodiff.Float32, 0, 1, shape...)
}

func TestTheHeapStaysFlatOverManyBatchSizes(t *testing.T) {
	const sizes, width = 2000, 16
	model, tape, rows := sigmoidNetwork(width, width), autodiff.NewTape(), uniform(50*sizes, width).Float32s()
	heapAfter := func(batches ...int) int64 {
		for _, n := range batches {
			tape.Reset()
			model.Forward(tape.Const(autodiff.NewArray(rows[:n*width], n, width))).Sum().Backward()
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties sync.Pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	small := slices.Repeat([]int{1}, 100)
	idle := heapAfter(small...)
	largest := heapAfter(sizes) - idle
	// Four size classes in each doubling add up to about seven times the largest.
	for batches := range slices.Chunk(rand.New(rand.NewPCG(1, 2)).Perm(sizes), 250) {
		if held := heapAfter(batches...) - idle; held > 8*largest {
			t.Errorf("the tape holds %d bytes, and the largest batch needs %d", held, largest)
		}
	}
	heapAfter(50 * sizes)
	if held := heapAfter(small...) - idle; held > largest {
		t.Errorf("the tape still holds %d bytes long after one huge batch", held)
	}
	runtime.KeepAlive([]any{tape, model, rows})
}

// The batches are large enough for the goroutines to compete for the workers.
func TestManyGoroutinesGetTheBitsOfOne(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	model, batches := sigmoidNetwork(300, 100), []*autodiff.Array{uniform(1, 300), uniform(33, 300), uniform(400, 300)}
	compute := func(tape *autodiff.Tape, x *autodiff.Array) []float32 {
		tape.Reset()
		y := model.Forward(tape.Const(x))
		y.Square().Mean().Backward()
		return append(y.Float32s(), tape.Param(nn.Params(model)[0]).Grad().Float32s()...)
	}
	var want [][]float32
	for _, x := range batches {
		want = append(want, compute(autodiff.NewTape(autodiff.Threads(1)), x))
	}
	var group sync.WaitGroup
	for first := range 32 {
		group.Go(func() {
			tape := autodiff.NewTape()
			for call := range 4 {
				if i := (first + call) % len(batches); !slices.Equal(want[i], compute(tape, batches[i])) {
					t.Errorf("a batch of shape %v gives other bits", batches[i].Shape())
				}
			}
		})
	}
	group.Wait()
}

func TestATrainingStepAllocatesOnlyItsPass(t *testing.T) {
	model, tape, x, y := sigmoidNetwork(784, 30), autodiff.NewTape(), uniform(10, 784), uniform(10, 10)
	optimizer := optim.NewSGD(nn.Params(model), 1)
	count := testing.AllocsPerRun(100, func() {
		tape.Reset()
		nn.MSE(model.Forward(tape.Const(x)), tape.Const(y)).Backward()
		must(t, optimizer.Step(tape))
	})
	if count > 2 {
		t.Errorf("%v allocations in a step", count)
	}
}
