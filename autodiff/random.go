package autodiff

import "github.com/backtape/backtape/internal/backend"

// RandomState is a position in a tape's stream of random numbers.
type RandomState struct{ Seed, Position uint64 }

// RandomState returns the stream's position, to save with a checkpoint.
func (t *Tape) RandomState() RandomState { return RandomState(t.mustBeMade().random) }

// SetRandomState moves the stream to a saved position.
func (t *Tape) SetRandomState(s RandomState) { t.mustBeMade().random = backend.Random(s) }

// Uniform returns a constant drawn from [0, 1).
func (t *Tape) Uniform(dtype DType, shape ...int) Tensor {
	return t.draw("Uniform", dtype, backend.Uniform, 0, 1, shape)
}

// Normal returns a constant drawn from the standard normal distribution.
func (t *Tape) Normal(dtype DType, shape ...int) Tensor {
	return t.draw("Normal", dtype, backend.Normal, 0, 1, shape)
}

// Bernoulli returns a constant whose elements are value with the given probability, and otherwise 0.
func (t *Tape) Bernoulli(dtype DType, probability, value float64, shape ...int) Tensor {
	if !(probability >= 0 && probability <= 1) {
		panic(errorf("Bernoulli", "probability %v is not between 0 and 1", probability))
	}
	return t.draw("Bernoulli", dtype, backend.Bernoulli, probability, value, shape)
}

func (t *Tape) draw(op string, dtype DType, from backend.Distribution, a, b float64, dims []int) Tensor {
	t.mustBeMade()
	shape := shapeOf(op, dims...)
	v := t.engine.New(t.promoted(dtype.checked(op)), &shape)
	t.engine.Draw(&v, &t.random, from, a, b)
	return t.leaf(v, false).tensor()
}
