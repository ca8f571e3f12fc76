package nn

import (
	"cmp"

	"github.com/backtape/backtape/autodiff"
)

// Identity changes nothing. It can stand in for a removed layer and keep the later ones' keys.
type Identity struct{}

// Forward applies the function.
func (Identity) Forward(x autodiff.Tensor) autodiff.Tensor { return x }

// Sigmoid computes 1/(1 + e⁻ˣ).
type Sigmoid struct{}

// Forward applies the function.
func (Sigmoid) Forward(x autodiff.Tensor) autodiff.Tensor { return x.Sigmoid() }

// Tanh computes the hyperbolic tangent.
type Tanh struct{}

// Forward applies the function.
func (Tanh) Forward(x autodiff.Tensor) autodiff.Tensor { return x.Tanh() }

// ReLU computes max(x, 0).
type ReLU struct{}

// Forward applies the function.
func (ReLU) Forward(x autodiff.Tensor) autodiff.Tensor { return x.ReLU() }

// LeakyReLU computes x where it is positive, and Slope·x elsewhere. A Slope of 0 means 0.01.
type LeakyReLU struct{ Slope float64 }

// Forward applies the function.
func (l LeakyReLU) Forward(x autodiff.Tensor) autodiff.Tensor {
	return x.LeakyReLU(cmp.Or(l.Slope, 0.01))
}

// ELU computes x where it is positive, and Alpha·(eˣ − 1) elsewhere. An Alpha of 0 means 1.
type ELU struct{ Alpha float64 }

// Forward applies the function.
func (e ELU) Forward(x autodiff.Tensor) autodiff.Tensor { return x.ELU(cmp.Or(e.Alpha, 1)) }

// GELU computes x·Φ(x), for the normal distribution function Φ, or with Tanh its usual approximation.
type GELU struct{ Tanh bool }

// Forward applies the function.
func (g GELU) Forward(x autodiff.Tensor) autodiff.Tensor {
	if g.Tanh {
		return x.GELUTanh()
	}
	return x.GELU()
}

// SiLU computes x·σ(x).
type SiLU struct{}

// Forward applies the function.
func (SiLU) Forward(x autodiff.Tensor) autodiff.Tensor { return x.SiLU() }

// Softplus computes ln(1 + eˣ).
type Softplus struct{}

// Forward applies the function.
func (Softplus) Forward(x autodiff.Tensor) autodiff.Tensor { return x.Softplus() }

// Softmax computes eˣ / Σ eˣ along the last axis.
type Softmax struct{}

// Forward applies the function.
func (Softmax) Forward(x autodiff.Tensor) autodiff.Tensor { return x.Softmax(-1) }

// LogSoftmax computes x − ln Σ eˣ along the last axis.
type LogSoftmax struct{}

// Forward applies the function.
func (LogSoftmax) Forward(x autodiff.Tensor) autodiff.Tensor { return x.LogSoftmax(-1) }
