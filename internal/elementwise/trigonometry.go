package elementwise

import "math"

// sin, cos and tan keep their digits near multiples of π/2, where math's versions lose them.
func sin(x float64) float64 { return sinAfterQuarterTurns(x, 0, math.Sin) }
func cos(x float64) float64 { return sinAfterQuarterTurns(x, 1, math.Cos) }
func tan(x float64) float64 { return sin(x) / cos(x) }

// sinAfterQuarterTurns returns sin(x + turns·π/2), which plain computes without help.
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
