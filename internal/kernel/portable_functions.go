package kernel

import (
	"math"

	"github.com/backtape/backtape/internal/elementwise"
)

// evaluate is f.Eval, held to the accuracy of the vector kernels.
func evaluate(f elementwise.Func, x float64) float64 {
	switch {
	case f == elementwise.Sin:
		return sinAfterQuarterTurns(x, 0, math.Sin)
	case f == elementwise.Cos:
		return sinAfterQuarterTurns(x, 1, math.Cos)
	case f == elementwise.Expm1 && x > 709: // math.Expm1 overflows early
		f = elementwise.Exp
	}
	return f.Eval(x, 0)
}

// sinAfterQuarterTurns returns sin(x + turns·π/2), as plain does, but keeps its
// digits near multiples of π/2, where package math loses them.
func sinAfterQuarterTurns(x float64, turns int64, plain func(float64) float64) float64 {
	if size := math.Abs(x); !(1 < size && size < 0x1p40) {
		return plain(x)
	}
	n := math.RoundToEven(x * (2 / math.Pi))
	r := math.FMA(n, -0x1.921fb54442d18p0, x) // π/2 in three parts
	r = math.FMA(n, -0x1.1a62633145c07p-54, r)
	r = math.FMA(n, 0x1.f1976b7ed8fbcp-110, r)
	quadrant := int64(n) + turns
	sign := float64(1 - quadrant&2)
	if quadrant&1 == 0 {
		return sign * math.Sin(r)
	}
	return sign * math.Cos(r)
}
