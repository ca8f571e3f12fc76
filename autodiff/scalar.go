package autodiff

import (
	"slices"
	"strconv"

	"github.com/backtape/backtape/internal/elementwise"
)

// Scalar is a float64 node on a tape. It is a small handle, passed by value, and
// can be used until the tape's Reset.
type Scalar struct {
	r     *recording
	id    uint32
	value float64
}

// Scalar returns a differentiable input.
func (t *Tape) Scalar(v float64) Scalar { return t.scalarLeaf(scalarInput, v) }

// ScalarConst returns a constant.
func (t *Tape) ScalarConst(v float64) Scalar {
	x := t.scalarLeaf(scalarConstant, v)
	if t.firstConstant == 0 {
		t.firstConstant = x.id
	}
	return x
}

// Scalars returns a differentiable input for each value.
func (t *Tape) Scalars(values []float64) []Scalar {
	xs := make([]Scalar, len(values))
	for i := 0; i < len(xs); {
		xs[i] = t.Scalar(values[i])
		r := t.current
		for i++; i < len(xs) && r.used < len(r.room); i++ {
			r.room[r.used] = scalarNode{links: linksOf(scalarInput, 0, 0), value: values[i]}
			xs[i] = Scalar{r, r.first + uint32(r.used), values[i]}
			r.used++
		}
	}
	return xs
}

func (t *Tape) scalarLeaf(op scalarOp, v float64) Scalar {
	if t == nil || t.current == nil {
		return t.pushScalar(scalarNode{links: linksOf(op, 0, 0), value: v})
	}
	return t.current.record(t.current, op, 0, 0, v, 0, 0)
}

func (x Scalar) tape(op string) *Tape {
	if x.r == nil {
		panic(errorf(op, "the Scalar is a zero value; get one from a Tape"))
	}
	if x.r.stale {
		panic(errorf(op, "the Scalar is from before its tape's Reset; keep values with Value()"))
	}
	return x.r.tape
}

func (t *Tape) ownScalar(op string, x Scalar) {
	if x.tape(op) != t {
		panic(foreign(op, x))
	}
}

// foreign is the error for an x that is not on the expected tape, unless x is on none.
func foreign(op string, x Scalar) *Error {
	x.tape(op)
	return errorf(op, "a Scalar is from another tape")
}

// Tape returns the tape that x is on.
func (x Scalar) Tape() *Tape { return x.tape("Tape") }

var errNoValue = &Error{"Value", "the Scalar is a zero value or from before its tape's Reset"}

// Value returns x's value.
func (x Scalar) Value() float64 {
	if x.r == nil || x.r.stale {
		panic(errNoValue) // made beforehand, so that Value inlines
	}
	return x.value
}

// Grad returns the derivative of the last Backward's root with respect to x. It
// is zero if the root does not depend on x. Grad panics before Backward and for a constant.
func (x Scalar) Grad() float64 {
	if x.r == nil || x.r.stale || !x.r.tape.last.read {
		x.tape("Grad").readGradients()
	}
	t := x.r.tape
	if x.id > t.firstConstant-1 { // inputs usually come before any constant
		x.mustVary("Grad")
	}
	if int(x.id) >= len(t.adjoints) {
		return 0
	}
	return t.adjoints[x.id]
}

func (x Scalar) isConstant() bool { return x.r.tape.scalarNode(x.id).op() == scalarConstant }

func (x Scalar) mustVary(op string) {
	if x.isConstant() {
		panic(errorf(op, "the Scalar is a constant; make it with Tape.Scalar"))
	}
}

// Named labels x in graphs and messages, and returns it.
func (x Scalar) Named(name string) Scalar {
	if t := x.tape("Named"); !t.inference {
		label(&t.scalarNames, x.id, name)
	}
	return x
}

func label[T any](labels *map[uint32]T, id uint32, value T) {
	if *labels == nil {
		*labels = map[uint32]T{}
	}
	(*labels)[id] = value
}

// Detach returns x's value as a constant.
func (x Scalar) Detach() Scalar { return x.tape("Detach").ScalarConst(x.value) }

// String shows the value.
func (x Scalar) String() string {
	if x.r == nil || x.r.stale {
		return "Scalar(zero value, or from before Reset)"
	}
	return strconv.FormatFloat(x.value, 'g', -1, 64)
}

func (x Scalar) unary(f elementwise.Func) Scalar { return x.withConstant(f, 0) }

func (x Scalar) withConstant(f elementwise.Func, c float64) Scalar {
	value, slope := f.Linearize(x.value, c)
	return x.r.record(x.r, f, x.id, 0, value, slope, c)
}

func (x Scalar) binary(f elementwise.Func, y Scalar) Scalar {
	value := f.Eval(x.value, y.value)
	return x.r.record(y.r, f, x.id, y.id, value, f.Slope(0, x.value, y.value, value), f.Slope(1, x.value, y.value, value))
}

// newTerms makes room for the operands of an n-ary node on the tape of xs.
func newTerms(op string, xs []Scalar, count int) (r *recording, ids []uint32, slopes []float64) {
	if len(xs) == 0 {
		panic(errorf(op, "needs at least one Scalar"))
	}
	t := xs[0].tape(op)
	if t.inference {
		t.termIDs, t.termSlopes = t.termIDs[:0], t.termSlopes[:0]
	}
	start := len(t.termIDs)
	if start+count > idMask {
		panic(errorf(op, "a tape holds at most %d operands of Sum, Dot and ScalarOp; Reset it, or use tensors", idMask))
	}
	t.termIDs, t.termSlopes = extend(t.termIDs, count), extend(t.termSlopes, count)
	return t.current, t.termIDs[start:], t.termSlopes[start:]
}

// extend lengthens s by count, doubling its room when it must grow.
func extend[T any](s []T, count int) []T {
	if len(s)+count > cap(s) {
		s = slices.Grow(s, max(count, len(s)))
	}
	return s[:len(s)+count]
}

// nary records a node over the last count terms.
func (r *recording) nary(op scalarOp, count int, value, db float64) Scalar {
	return r.record(r, op, uint32(len(r.tape.termIDs)-count), uint32(count), value, 0, db)
}

// Sum returns the sum of at least one Scalar, as a single node.
func Sum(xs []Scalar) Scalar {
	r, ids, slopes := newTerms("Sum", xs, len(xs))
	sum, lost := 0.0, 0.0
	for i, x := range xs {
		if x.r != r {
			panic(foreign("Sum", x))
		}
		next := sum + x.value
		kept := next - sum
		lost += (sum - (next - kept)) + (x.value - kept) // what the addition rounded away
		ids[i], slopes[i], sum = x.id, 1, next
	}
	if lost == lost {
		sum += lost
	}
	return r.nary(scalarSum, len(xs), sum, 0)
}

func mustMatch(op string, a, b int) {
	if a != b {
		panic(errorf(op, "the lengths %d and %d differ", a, b))
	}
}

// Dot returns Σ xs[i]·ys[i], as a single node.
func Dot(xs, ys []Scalar) Scalar {
	mustMatch("Dot", len(xs), len(ys))
	r, ids, slopes := newTerms("Dot", xs, 2*len(xs))
	sum := 0.0
	for i, x := range xs {
		y := ys[i]
		if x.r != r || y.r != r {
			x.tape("Dot")
			panic(foreign("Dot", y))
		}
		ids[2*i], ids[2*i+1], slopes[2*i], slopes[2*i+1] = x.id, y.id, y.value, x.value
		sum += x.value * y.value
	}
	return r.nary(scalarDot, len(ids), sum, 0)
}

// DotConst returns Σ xs[i]·weights[i], as a single node.
func DotConst(xs []Scalar, weights []float64) Scalar {
	mustMatch("DotConst", len(xs), len(weights))
	r, ids, slopes := newTerms("DotConst", xs, len(xs))
	sum, ids, slopes, weights := 0.0, ids[:len(xs)], slopes[:len(xs)], weights[:len(xs)]
	for i := range xs {
		x := &xs[i]
		if x.r != r {
			panic(foreign("DotConst", *x))
		}
		ids[i], slopes[i] = x.id, weights[i]
		sum += x.value * weights[i]
	}
	return r.nary(scalarDotConst, len(xs), sum, 0)
}

// ScalarOp declares an operation on scalars.
type ScalarOp struct {
	Name string
	// Forward returns the result, and writes its derivative in each input to slopes.
	Forward func(x, slopes []float64) float64
	// Derivative, which higher orders need, returns the derivative in one input
	// in Scalar ops, given the inputs and the result.
	Derivative func(x []Scalar, result Scalar, input int) Scalar
}

// Apply runs op on at least one input, and records it.
func (op *ScalarOp) Apply(xs ...Scalar) Scalar {
	if need("Apply", "the ScalarOp", op != nil); op.Forward == nil || len(xs) == 0 {
		panic(errorf(op.Name, "a ScalarOp needs a Forward function and at least one input"))
	}
	t := xs[0].tape(op.Name)
	values := extend(t.customValues[:0], 2*len(xs))
	t.customValues = nil // taken, in case Forward applies another op
	for i, x := range xs {
		t.ownScalar(op.Name, x)
		values[i], values[len(xs)+i] = x.value, 0
	}
	result := op.Forward(values[:len(xs):len(xs)], values[len(xs):])
	r, ids, slopes := newTerms(op.Name, xs, len(xs))
	for i, x := range xs {
		ids[i], slopes[i] = x.id, values[len(xs)+i]
	}
	t.customValues = values
	if last := len(t.customOps) - 1; last < 0 || t.customOps[last] != op {
		t.customOps = append(t.customOps, op)
	}
	return r.nary(scalarCustom, len(xs), result, float64(len(t.customOps)-1))
}
