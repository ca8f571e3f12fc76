package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize"

	"github.com/backtape/backtape/autodiff"
)

// tapes lends a tape to each of gonum's concurrent calls.
type tapes struct{ pool sync.Pool }

// with runs f on an empty tape. Its random numbers are the same every time,
// because a line search needs the same value at the same point.
func (p *tapes) with(f func(*autodiff.Tape)) {
	t, ok := p.pool.Get().(*autodiff.Tape)
	if !ok {
		t = autodiff.NewTape()
	}
	t.SetRandomState(autodiff.RandomState{})
	f(t)
	t.Reset()
	p.pool.Put(t)
}

// Problem returns f with its exact gradient and Hessian, for [Minimize] or [optimize.Minimize].
// They may be called concurrently, and each call runs f on a tape of its own.
func Problem(f func(x []autodiff.Scalar) autodiff.Scalar) optimize.Problem {
	var pool tapes
	record := func(at []float64, use func(x []autodiff.Scalar, y autodiff.Scalar)) {
		pool.with(func(t *autodiff.Tape) {
			x := t.Scalars(at)
			use(x, f(slices.Clone(x))) // f may overwrite its argument
		})
	}
	return optimize.Problem{
		Func: func(at []float64) (value float64) {
			record(at, func(_ []autodiff.Scalar, y autodiff.Scalar) { value = y.Value() })
			return value
		},
		Grad: func(gradient, at []float64) {
			record(at, func(x []autodiff.Scalar, y autodiff.Scalar) {
				y.Backward()
				for i := range x {
					gradient[i] = x[i].Grad()
				}
			})
		},
		Hess: func(hessian *mat.SymDense, at []float64) {
			if hessian.IsEmpty() {
				hessian.ReuseAsSym(len(at))
			}
			hessian.CopySym(autodiff.Hessian(f, at, autodiff.Seed(0)))
		},
	}
}

// Minimize is [optimize.Minimize] for a problem with an exact gradient. Settings and method may be nil.
//
// Gonum asks for a gradient below 1e-12, which rounding seldom allows, and so ends most fits with a
// failed line search. Here that counts as success if the gradient is negligible in float64. And a point
// where the function is NaN, such as a negative variance, only makes the line search step back.
func Minimize(problem optimize.Problem, start []float64, settings *optimize.Settings, method optimize.Method) (*optimize.Result, error) {
	if len(start) == 0 || problem.Func == nil || problem.Grad == nil {
		return nil, fmt.Errorf("%w: there is no variable to change, or no Func and Grad", autodiff.ErrNoGradient)
	}
	// Also makes misuse panic here, where the caller can recover, and not on gonum's goroutine.
	f := problem.Func
	if first := f(start); !finite(first) {
		return nil, fmt.Errorf("%w: the loss starts as %v", autodiff.ErrNotFinite, first)
	}
	problem.Func = func(at []float64) float64 {
		if value := f(at); !math.IsNaN(value) {
			return value
		}
		return math.Inf(1)
	}
	result, err := optimize.Minimize(problem, start, settings, method)
	stuck := errors.Is(err, optimize.ErrLinesearcherFailure) || errors.Is(err, optimize.ErrNoProgress)
	if stuck && result != nil && stationary(result.Location) {
		result.Status, err = optimize.GradientThreshold, nil
	}
	return result, err
}

// stationary is Dennis and Schnabel's test: each relative slope is within the cube root of float64's precision.
func stationary(l optimize.Location) bool {
	for i, slope := range l.Gradient {
		if !(math.Abs(slope)*max(math.Abs(l.X[i]), 1) <= 6e-6*max(math.Abs(l.F), 1)) {
			return false
		}
	}
	return len(l.Gradient) > 0 && finite(l.F)
}

// ParamsProblem returns loss, and its gradient, as a function of the vector that [Flatten] makes of
// params. Calls never change the Params or running statistics, and may be concurrent. Dropout drops
// the same units each time.
func ParamsProblem(params []*autodiff.Param, loss func(*autodiff.Tape) autodiff.Tensor) optimize.Problem {
	var pool tapes
	params = variables(params)
	record := func(t *autodiff.Tape, at []float64) (inputs []autodiff.Tensor, y autodiff.Tensor) {
		for i, values := range split("ParamsProblem", params, at) {
			inputs = append(inputs, t.Var(values))
			t.Substitute(params[i], inputs[i])
		}
		return inputs, loss(t)
	}
	return optimize.Problem{
		Func: func(at []float64) (value float64) {
			pool.with(func(t *autodiff.Tape) {
				_, y := record(t, at)
				value = y.Item()
			})
			return value
		},
		Grad: func(gradient, at []float64) {
			pool.with(func(t *autodiff.Tape) {
				inputs, y := record(t, at)
				y.Backward()
				for _, x := range inputs {
					gradient = gradient[copy(gradient, x.Grad().Float64s()):]
				}
			})
		},
	}
}

// LBFGS is [Minimize] with gonum's L-BFGS for a loss of Params, which it leaves at the best point found.
// A line search that stops short of a minimum, as is usual in float32, is an error that comes with a Result.
func LBFGS(params []*autodiff.Param, loss func(*autodiff.Tape) autodiff.Tensor, settings *optimize.Settings) (*optimize.Result, error) {
	result, err := Minimize(ParamsProblem(params, loss), Flatten(params), settings, &optimize.LBFGS{})
	if result != nil && finite(result.F) {
		Unflatten(params, result.X)
	}
	return result, err
}

// Flatten returns the values of params as one vector, leaving out repeats, frozen Params and running statistics.
func Flatten(params []*autodiff.Param) (values []float64) {
	for _, p := range variables(params) {
		values = append(values, p.Array().Float64s()...)
	}
	return values
}

// Unflatten is the reverse of Flatten: it sets the Params. It panics if values has the wrong length.
func Unflatten(params []*autodiff.Param, values []float64) {
	params = variables(params)
	for i, a := range split("Unflatten", params, values) {
		params[i].Set(a)
	}
}

func variables(params []*autodiff.Param) []*autodiff.Param {
	return slices.DeleteFunc(distinct(params), func(p *autodiff.Param) bool { return !trainable(p) })
}

// split cuts values into an Array for each Param.
func split(op string, params []*autodiff.Param, values []float64) (arrays []*autodiff.Array) {
	size := 0
	for _, p := range params {
		size += p.Size()
	}
	if size != len(values) {
		misuse(op, fmt.Errorf("the Params have %d values and the vector %d", size, len(values)))
	}
	for _, p := range params {
		arrays = append(arrays, autodiff.NewArray(values[:p.Size()]).Reshape(p.Shape()...).Cast(p.DType()))
		values = values[p.Size():]
	}
	return arrays
}
