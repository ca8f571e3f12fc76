package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/kernel"
)

// longestCall is the most steps of depth in one call of a kernel, which cannot be preempted.
const longestCall = 1 << 15

var oneTap = []kernel.Tap{{}}

// tiles covers c with the kernel's tiles. The rows of b, c and d are consecutive.
// With taps, the product is summed over a and b moved by each of them.
func (e *Engine) tiles(p *product, taps []kernel.Tap) {
	if taps == nil {
		taps = oneTap
	}
	t, size := &e.tile, p.c.dtype.size()
	t.Taps, t.TapCount, t.Depth = &taps[0], len(taps), p.a.cols
	t.ARow, t.ACol, t.BRow, t.CRow, t.DRow, t.D = p.a.down, p.a.step, p.b.down, p.c.down, 0, zeros
	store(p.c.dtype, unsafe.Pointer(&t.Alpha), p.alpha)
	families, count, height, taller := sets[p.c.dtype].Tiles, 0, 0, 0
	for col := 0; col < p.c.cols; col += t.Cols {
		for families[0].MinCols > p.c.cols-col || p.c.rows > 1 && len(families[0].ByHeight) == 1 && families[0].MaxCols > 4 {
			families, count = families[1:], 0
		}
		byHeight := families[0].ByHeight
		if count == 0 {
			// Tiles of nearly equal height: one short tile would have too few sums to keep the processor busy.
			if count, height, taller = 1, p.c.rows, 0; height > len(byHeight) {
				count = ceilDiv(p.c.rows, len(byHeight))
				height, taller = p.c.rows/count, p.c.rows%count
			}
		}
		t.Cols, t.B = min(families[0].MaxCols, p.c.cols-col), unsafe.Add(p.b.data, col*size)
		for done, row := 0, 0; done < count; done += t.Repeat {
			rows := height
			if t.Repeat = count - done; done < taller {
				rows, t.Repeat = height+1, taller-done
			}
			if steps := t.Depth * t.TapCount; t.Repeat > 1 && int64(t.Repeat)*int64(steps) > longestCall {
				t.Repeat = max(longestCall/steps, 1)
			}
			t.A, t.C = p.a.at(row, 0), p.c.at(row, col)
			if t.AheadStep = 0; len(e.ahead.walks) > 0 || e.ahead.ofA {
				e.ahead.guide(t, count-done, rows)
			}
			if p.d.data != nil {
				t.D, t.DRow = p.d.at(row, col), p.d.down
			}
			byHeight[rows-1](t)
			row += rows * t.Repeat
		}
		e.ahead.ofA = false
	}
	e.ahead.walks = e.ahead.walks[:0]
}
