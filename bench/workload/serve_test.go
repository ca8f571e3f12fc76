package workload_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/bench/workload"
)

// BenchmarkServe times one prediction of a model that several goroutines share.
func BenchmarkServe(b *testing.B) {
	w := workload.New("infer", 1)
	for _, goroutines := range []int{1, 2, 64} {
		b.Run(fmt.Sprint(goroutines), func(b *testing.B) {
			var served atomic.Int64
			var group sync.WaitGroup
			for range goroutines {
				group.Go(func() {
					tape := autodiff.NewTape(autodiff.Inference())
					for served.Add(1) <= int64(b.N) {
						tape.Reset()
						w.Forward(tape).Float32s()
					}
				})
			}
			group.Wait()
		})
	}
}
