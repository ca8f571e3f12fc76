// Package fused has the ops that neural-network layers are made of, as functions
// of tensors. Package nn wraps them with their weights.
//
// Each is an [autodiff.Op] with its own kernels for the value and the first
// derivative, and a plain form in ordinary ops that gives the higher derivatives
// and that tests compare it with. The convolutions need none, being each other's
// derivatives. All follow PyTorch's conventions. An optional Tensor may be the
// zero value. Wrong shapes panic with an *autodiff.Error.
package fused

import (
	"fmt"
	"slices"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

type tensor = autodiff.Tensor

// kernel adapts a backend function to be an Op's Forward or Backward.
func kernel(run func(*backend.Frame)) func(*autodiff.Call) {
	return func(c *autodiff.Call) { run((*backend.Sealed)(c).Open()) }
}

func errorf(op, format string, args ...any) *autodiff.Error {
	return &autodiff.Error{Op: op, Message: fmt.Sprintf(format, args...)}
}

func hasShape(x tensor, shape ...int) bool {
	if x.Rank() != len(shape) {
		return false
	}
	for axis, n := range shape {
		if x.Dim(axis) != n {
			return false
		}
	}
	return true
}

// orFull returns an optional input after checking its shape, or a constant in its place.
func orFull(op, name string, optional, like tensor, value float64, shape ...int) tensor {
	if optional.IsZero() {
		return like.Tape().Full(like.DType(), value, shape...)
	}
	if !hasShape(optional, shape...) {
		panic(errorf(op, "%s has shape %v; an input of shape %v needs %v", name, optional.Shape(), like.Shape(), slices.Clone(shape)))
	}
	return optional
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
