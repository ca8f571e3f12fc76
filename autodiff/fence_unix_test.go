//go:build unix

package autodiff_test

import (
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtape/backtape/autodiff"
)

func TestNoCallLeavesTheUsersSlice(t *testing.T) {
	const size = 1 << 16
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	err = errors.Join(unix.Mprotect(memory[:page], unix.PROT_NONE), unix.Mprotect(memory[page+size:], unix.PROT_NONE))
	if err == nil {
		readAtBothEnds[float32](t, memory[page:page+size])
		readAtBothEnds[float64](t, memory[page:page+size])
	}
	if err := errors.Join(err, unix.Munmap(memory)); err != nil {
		t.Fatal(err)
	}
}

// readAtBothEnds passes arrays that touch either end of memory to each call that reads an Array.
func readAtBothEnds[T float32 | float64](t *testing.T, memory []byte) {
	all := unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), len(memory)/int(unsafe.Sizeof(T(0))))
	for i := range all {
		all[i] = T(i)
	}
	tape := autodiff.NewTape()
	for _, rows := range []int{1, 2, 7, 8, 17, 33} {
		for cols := 1; cols <= 67; cols++ {
			for _, values := range [][]T{all[:rows*cols], all[len(all)-rows*cols:]} {
				a, want, order := autodiff.NewArray(values, rows, cols), make(list, len(values)), make([]int, max(rows, cols))
				for i, v := range values {
					want[i] = float64(v)
				}
				for i := range order {
					order[i] = i
				}
				tape.Reset()
				weights, x := autodiff.NewWeights(a), tape.Var(a)
				weights.Set(a)
				x.BackwardFrom(a)
				for name, got := range map[string]*autodiff.Array{
					"Reshape": a.Reshape(-1), "Cast to float32": a.Cast(f32), "Cast to float64": a.Cast(f64),
					"Take rows": a.Take(0, order[:rows]), "Take columns": a.Take(1, order[:cols]),
					"NewParam": autodiff.NewParam(a).Array(), "Set": weights.Array(),
					"Const": tape.Const(a).Array(), "BackwardFrom": x.Grad().Array(),
				} {
					nearInScale(t, name, got.Float64s(), want, 0)
				}
			}
		}
	}
}
