package backend

import (
	"math/rand/v2"
	"testing"
)

// Random lengths almost never fall beside the end of a block.
func TestSumsBesideTheEndsOfBlocks(t *testing.T) {
	onEverySet(t, 5, func(t *testing.T, e *Engine, d DType, r *rand.Rand) {
		for axis, block := range []int{blockRows, blockVectors * sets[d].Lanes} {
			blocks := 1 + r.IntN(3)
			for length := blocks*block - 1; length <= blocks*block+1; length++ {
				dims, value := []int{2, 2}, float64(1+r.IntN(9))
				dims[axis] = length
				x := Allocate(d, ShapeOf(dims...))
				e.Fill(&x, value)
				got, want := e.Reduce(Sum, &x, 1<<axis), value*float64(length)
				expect(t, []float64{want, want}, &got, "sum of %v along axis %d", dims, axis)
				got.Release()
			}
		}
	})
}
