package autodiff_test

import (
	"slices"

	"github.com/backtape/backtape/autodiff"
)

// grid is a naive tensor of scalars, in row-major order: the reference for tensor ops.
type grid struct {
	shape    []int
	elements []scalar
}

func mapped[A, B any](in []A, f func(A) B) []B {
	out := make([]B, len(in))
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}

func sizeOf(shape []int) int {
	size := 1
	for _, n := range shape {
		size *= n
	}
	return size
}

func broadcastShape(a, b []int) []int {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := slices.Clone(a)
	for i, n := range b {
		if n != 1 {
			shape[len(a)-len(b)+i] = n
		}
	}
	return shape
}

func gridOf(shape []int, element func(index []int) scalar) grid {
	g, index := grid{shape, make([]scalar, sizeOf(shape))}, make([]int, len(shape))
	for position := range g.elements {
		for axis, rest := len(shape)-1, position; axis >= 0; axis-- {
			index[axis], rest = rest%shape[axis], rest/shape[axis]
		}
		g.elements[position] = element(index)
	}
	return g
}

// at returns an element, given its index in any shape that g broadcasts to.
func (g grid) at(index []int) scalar {
	position := 0
	for axis, n := range g.shape {
		position = position*n + min(index[len(index)-len(g.shape)+axis], n-1)
	}
	return g.elements[position]
}

func (g grid) swapped(a, b int) grid {
	shape := slices.Clone(g.shape)
	shape[a], shape[b] = shape[b], shape[a]
	return gridOf(shape, func(index []int) scalar {
		index[a], index[b] = index[b], index[a]
		return g.at(index)
	})
}

// mapLines replaces each line along an axis with one of a given length.
func (g grid) mapLines(axis, length int, f func(line []scalar) []scalar) grid {
	last, n := len(g.shape)-1, g.shape[axis]
	in := g.swapped(axis, last)
	out := grid{shape: append(in.shape[:last:last], length)}
	for line := 0; line < sizeOf(in.shape[:last]) && length > 0; line++ {
		out.elements = append(out.elements, f(in.elements[line*n:][:n])...)
	}
	return out.swapped(axis, last)
}

// reduce applies f to each group of elements that differ along some axes only; none means all.
func (g grid) reduce(axes []int, f func([]scalar) scalar) grid {
	var kept, shape []int
	for axis, n := range g.shape {
		if len(axes) > 0 && !slices.Contains(axes, axis) {
			kept, shape = append(kept, axis), append(shape, n)
		}
	}
	groups := make([][]scalar, sizeOf(shape))
	gridOf(g.shape, func(index []int) scalar {
		group := 0
		for _, axis := range kept {
			group = group*g.shape[axis] + index[axis]
		}
		groups[group] = append(groups[group], g.at(index))
		return scalar{}
	})
	return grid{shape, mapped(groups, f)}
}

func naiveLogSumExp(xs []scalar) scalar {
	shift := slices.Max(mapped(xs, scalar.Value))
	return autodiff.Sum(mapped(xs, func(x scalar) scalar { return x.AddConst(-shift).Exp() })).Log().AddConst(shift)
}

func naiveLogSoftmax(xs []scalar) []scalar {
	total := naiveLogSumExp(xs)
	return mapped(xs, func(x scalar) scalar { return x.Sub(total) })
}

type naiveReduction struct {
	name    string
	tensors func(x tensor, axes ...int) tensor
	scalars func([]scalar) scalar
}

// naiveReductions begins with Sum, which takes empty groups too.
func naiveReductions(tape *autodiff.Tape) []naiveReduction {
	sum := func(xs []scalar) scalar { return autodiff.Sum(append(xs, tape.ScalarConst(0))) }
	mean := func(xs []scalar) scalar { return sum(xs).Scale(1 / float64(len(xs))) }
	extreme := func(of func(list) float64) func([]scalar) scalar {
		return func(xs []scalar) scalar {
			best := of(mapped(xs, scalar.Value))
			return mean(slices.DeleteFunc(xs, func(x scalar) bool { return x.Value() != best }))
		}
	}
	return []naiveReduction{
		{"Sum", tensor.Sum, sum},
		{"Mean", tensor.Mean, mean},
		{"Max", tensor.Max, extreme(slices.Max)},
		{"Min", tensor.Min, extreme(slices.Min)},
		{"LogSumExp", tensor.LogSumExp, naiveLogSumExp},
		{"Norm", tensor.Norm, func(xs []scalar) scalar {
			if square := autodiff.Dot(xs, xs); square.Value() > 0 {
				return square.Sqrt()
			}
			return tape.ScalarConst(0)
		}},
		{"Prod", tensor.Prod, func(xs []scalar) scalar {
			product := xs[0]
			for _, x := range xs[1:] {
				product = product.Mul(x)
			}
			return product
		}},
		{"Variance", func(x tensor, axes ...int) tensor { return x.Variance(0, axes...) }, func(xs []scalar) scalar {
			middle := mean(xs)
			return mean(mapped(xs, func(x scalar) scalar { return x.Sub(middle).Square() }))
		}},
	}
}
