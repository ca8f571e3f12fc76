package autodiff

import "gonum.org/v1/gonum/mat"

// A function of scalars is differentiated as a function of the vector that holds them.

// Gradient returns f's value at a point, and its gradient there. The options
// configure the tape that f runs on.
func Gradient(f func(x []Scalar) Scalar, at []float64, options ...Option) (value float64, gradient []float64) {
	value, g := TensorGradient(toNumber(f), NewArray(at), options...)
	return value, g.Float64s()
}

// VJP returns f's values at a point, and the vector-Jacobian product vᵀJ.
// It panics unless v has an element for each of the values.
func VJP(f func(x []Scalar) []Scalar, at, v []float64, options ...Option) (values, product []float64) {
	y, p := TensorVJP(toVector(f), NewArray(at), NewArray(v), options...)
	return y.Float64s(), p.Float64s()
}

// JVP returns f's values at a point, and the Jacobian-vector product Jv. It panics
// unless v is as long as the point, and for a custom op with no rule for higher derivatives.
func JVP(f func(x []Scalar) []Scalar, at, v []float64, options ...Option) (values, product []float64) {
	y, p := TensorJVP(toVector(f), NewArray(at), NewArray(v), options...)
	return y.Float64s(), p.Float64s()
}

// Jacobian returns the derivatives of f at a point: a row for each value, and a column for each input.
func Jacobian(f func(x []Scalar) []Scalar, at []float64, options ...Option) *mat.Dense {
	return TensorJacobian(toVector(f), NewArray(at), options...).Dense()
}

// HVP returns the Hessian-vector product Hv at a point, without forming H.
// It panics unless v is as long as the point.
func HVP(f func(x []Scalar) Scalar, at, v []float64, options ...Option) []float64 {
	return TensorHVP(toNumber(f), NewArray(at), NewArray(v), options...).Float64s()
}

// Hessian returns the second derivatives of f at a point.
func Hessian(f func(x []Scalar) Scalar, at []float64, options ...Option) *mat.SymDense {
	return TensorHessian(toNumber(f), NewArray(at), options...).SymDense()
}

// toNumber and toVector keep a nil function nil, for trace to refuse.
func toNumber(f func(x []Scalar) Scalar) func(Tensor) Tensor {
	if f == nil {
		return nil
	}
	return toVector(func(x []Scalar) []Scalar { return []Scalar{f(x)} })
}

func toVector(f func(x []Scalar) []Scalar) func(Tensor) Tensor {
	if f == nil {
		return nil
	}
	return func(x Tensor) Tensor {
		if y := f(x.Scalars()); len(y) > 0 {
			return Pack(y)
		}
		return x.Tape().Full(Float64, 0, 0)
	}
}
