package optim

import (
	"math"

	"github.com/backtape/backtape/autodiff"
)

// Clipped is gradients that ClipNorm has scaled.
type Clipped struct {
	autodiff.Gradients
	// Norm is the Euclidean norm of all the gradients together, before clipping.
	Norm float64

	// Two factors, because their product can be too small for a float32.
	shrink, factor float64
}

// ClipNorm scales the gradients down, all by one factor, so that the norm of those of params is at
// most maxNorm. Gradients that are not finite stay so, and Step refuses them. Call it after Backward.
// It panics unless maxNorm is positive.
func ClipNorm(gradients autodiff.Gradients, params []*autodiff.Param, maxNorm float64) *Clipped {
	misuse("ClipNorm", require(maxNorm > 0, "maxNorm", maxNorm, "positive"))
	clipped := clipNorm(gradients, distinct(params), maxNorm)
	return &clipped
}

func clipNorm(gradients autodiff.Gradients, params []*autodiff.Param, maxNorm float64) Clipped {
	const huge = 0x1p60
	c := Clipped{Gradients: gradients, shrink: 1, factor: 1}
	norm := c.norm(params)
	if norm > huge {
		c.shrink = 1 / huge
		norm = c.norm(params)
	}
	if c.Norm = norm / c.shrink; c.Norm+1e-6 > maxNorm && finite(norm) {
		c.factor = maxNorm / (norm + 1e-6*c.shrink) // with PyTorch's margin
	} else {
		c.shrink = 1
	}
	return c
}

func (c *Clipped) norm(params []*autodiff.Param) (norm float64) {
	for _, p := range params {
		if g, ok := c.Gradient(p); ok && trainable(p) {
			norm = math.Hypot(norm, g.Norm().Item())
		}
	}
	return norm
}

// Gradient returns p's scaled gradient.
func (c *Clipped) Gradient(p *autodiff.Param) (autodiff.Tensor, bool) {
	g, ok := c.Gradients.Gradient(p)
	for _, factor := range [...]float64{c.shrink, c.factor} {
		if ok && factor != 1 {
			g = g.Scale(factor)
		}
	}
	return g, ok
}

// ClipValue limits each element of the gradients to [−limit, limit]. Infinities and NaN stay as they
// are, and Step refuses them. It panics unless limit is positive.
func ClipValue(gradients autodiff.Gradients, limit float64) autodiff.Gradients {
	misuse("ClipValue", require(limit > 0, "limit", limit, "positive"))
	return clamped{gradients, limit}
}

type clamped struct {
	autodiff.Gradients
	limit float64
}

func (c clamped) Gradient(p *autodiff.Param) (autodiff.Tensor, bool) {
	g, ok := c.Gradients.Gradient(p)
	if !ok {
		return g, false
	}
	isFinite := g.Abs().Less(g.Tape().Full(g.DType(), math.Inf(1)))
	return autodiff.Where(isFinite, g.Clamp(-c.limit, c.limit), g), true
}
