package backend

import (
	"unsafe"

	"github.com/backtape/backtape/internal/kernel"
)

// A dotPanel is vectors that each lie in pieces: vector i starts at start(i),
// and its pieces follow at the same stride.
type dotPanel struct {
	count  int
	start  func(i int) unsafe.Pointer
	stride int
}

// dots passes emit the dot product of each vector of a with each of b. A vector
// has the given number of pieces, each of length consecutive elements.
func (e *Engine) dots(d DType, a, b dotPanel, pieces, length int, emit func(i, j int, sum float64)) {
	set, args := sets[d], &e.args
	args.Rows, args.Cols, args.Operands[0] = pieces, length, kernel.Operand{Data: unsafe.Pointer(&e.cells)}
	bands := ceilDiv(a.count, set.DotRows)
	for band := range bands {
		top, bottom := part(a.count, bands, band), part(a.count, bands, band+1)
		for i := top; i < bottom; i++ {
			args.Operands[1+set.DotCols+i-top] = kernel.Operand{Data: a.start(i), RowStride: a.stride}
		}
		for left := 0; left < b.count; left += set.DotCols {
			for j := range set.DotCols { // past the end, the last vector stands in
				args.Operands[1+j] = kernel.Operand{Data: b.start(min(left+j, b.count-1)), RowStride: b.stride}
			}
			set.Rows[kernel.Dot1+kernel.ID(bottom-top-1)](args)
			for i := top; i < bottom; i++ {
				for j := range min(set.DotCols, b.count-left) {
					emit(i, left+j, load(d, unsafe.Add(unsafe.Pointer(&e.cells), ((i-top)*set.DotCols+j)*d.size())))
				}
			}
		}
	}
}

// multiplyByDots suits a product with few rows or columns, whose tiles would be
// mostly empty or would need all of b transposed. The rows of a are consecutive.
func (e *Engine) multiplyByDots(p *product) {
	dtype, k := p.c.dtype, p.a.cols
	c, d, few, many := p.c, p.d, p.a, p.b.transposed()
	if !many.consecutive() {
		var held *block
		many, held = e.packed(many)
		defer held.release()
	}
	if few.rows > many.rows {
		few, many, c, d = many, few, c.transposed(), d.transposed()
	}
	for from, depth := 0, blockVectors*sets[dtype].Lanes; from < k; from += depth {
		a := dotPanel{count: few.rows, start: func(i int) unsafe.Pointer { return few.at(i, from) }}
		b := dotPanel{count: many.rows, start: func(j int) unsafe.Pointer { return many.at(j, from) }}
		e.dots(dtype, a, b, 1, min(depth, k-from), func(i, j int, sum float64) {
			if sum *= p.alpha; d.data != nil {
				sum += load(dtype, d.at(i, j))
			}
			store(dtype, c.at(i, j), sum)
		})
		d = c
	}
}
