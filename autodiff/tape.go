package autodiff

import (
	"math/rand/v2"

	"github.com/backtape/backtape/internal/backend"
)

// Tape records operations and holds their values and gradients until Reset.
// Reuse one tape from step to step: it keeps its memory.
type Tape struct {
	settings
	engine *backend.Engine
	call   Call
	random backend.Random

	nodes []*node // those past the length are kept for reuse
	scalarTape
	params             []paramUse
	paramIndex         map[*Param]int
	staged             []*Staged
	indices, positions []int // scratch for Take and for Gather
	scopes

	last sweepState
	// unrecorded is set while ops serve only to compute a value: their nodes are dropped at once.
	unrecorded bool
	// deriving is set while Differentiate records, and replaying while a function runs a second time.
	deriving, replaying bool
	// Recompute runs its function on a child tape.
	parent, child *Tape
	childInUse    bool
}

type settings struct {
	evaluation, inference, debug, promote bool
}

// Option configures a Tape.
type Option func(*Tape)

// Evaluation puts layers in evaluation mode: no dropout, and running statistics in place of the batch's.
func Evaluation() Option { return func(t *Tape) { t.evaluation = true } }

// Inference is Evaluation on a tape that records nothing, and so cannot differentiate.
func Inference() Option { return func(t *Tape) { t.evaluation, t.inference = true, true } }

// Debug keeps every gradient and call site, and panics at the first NaN, forward
// or backward, with the op and the file and line that made it.
func Debug() Option { return func(t *Tape) { t.debug = true } }

// Seed fixes the tape's random numbers. Without it, each tape has its own.
func Seed(n uint64) Option { return func(t *Tape) { t.random.Seed = n } }

// Threads caps the threads that one operation uses. The default is GOMAXPROCS.
func Threads(n int) Option { return func(t *Tape) { t.engine.Threads = max(n, 0) } }

// Promote makes every input, Param and Cast float64, to check a float32 model.
func Promote() Option { return func(t *Tape) { t.promote = true } }

// NewTape returns an empty tape.
func NewTape(options ...Option) *Tape {
	t := &Tape{engine: new(backend.Engine), random: backend.Random{Seed: rand.Uint64()}}
	for _, option := range options {
		need("NewTape", "an Option", option != nil)
		option(t)
	}
	return t
}

var errNoTape = &Error{"Tape", "the Tape is nil or a zero value; make one with NewTape"}

// mustBeMade returns t, after checking that it came from NewTape.
func (t *Tape) mustBeMade() *Tape {
	if t == nil || t.engine == nil {
		panic(errNoTape)
	}
	return t
}

// Reset forgets everything recorded and keeps the memory for the next step.
// Nodes from before it can no longer be used. The random stream continues.
func (t *Tape) Reset() {
	t.mustBeIdle("Reset")
	t.forget()
	t.engine.EndRound()
}

func (t *Tape) mustBeIdle(op string) {
	if t.mustBeOutsideOps(op); t.deriving {
		panic(errorf(op, "called from inside a derivative rule on the same tape"))
	}
}

func (t *Tape) mustBeOutsideOps(op string) {
	if t.mustBeMade(); t.unrecorded || t.childInUse || t.call.frame().Engine != nil {
		panic(errorf(op, "called from inside an op, a derivative rule or an optimizer's update on the same tape"))
	}
}

func (t *Tape) forget() {
	t.truncate(0)
	t.forgetScalars()
	clear(t.params)
	clear(t.paramIndex)
	t.params, t.staged, t.last = t.params[:0], nil, sweepState{}
	t.forgetScopes()
}

// Training reports whether layers should be in training mode.
func (t *Tape) Training() bool { return !t.mustBeMade().evaluation }

// Debugging reports whether the tape was made with Debug.
func (t *Tape) Debugging() bool { return t.mustBeMade().debug }

// Evaluate runs f with layers in evaluation mode. The tape goes on recording.
func (t *Tape) Evaluate(f func()) {
	need("Evaluate", "the function", f != nil)
	defer set(&t.mustBeMade().evaluation, true).undo()
	f()
}

// change remembers a variable's old value.
type change[T any] struct {
	variable *T
	old      T
}

func set[T any](variable *T, value T) change[T] {
	c := change[T]{variable, *variable}
	*variable = value
	return c
}

func (c change[T]) undo() { *c.variable = c.old }

func (t *Tape) recording() bool { return !t.inference && !t.unrecorded }

func (t *Tape) promoted(d backend.DType) backend.DType {
	if t.promote {
		return backend.Float64
	}
	return d
}

// Var returns a differentiable input with a copy of a's values.
func (t *Tape) Var(a *Array) Tensor { return t.input(a.view("Var"), true).tensor() }

// Const returns a constant with a copy of a's values.
func (t *Tape) Const(a *Array) Tensor { return t.input(a.view("Const"), false).tensor() }

// Full returns a constant of one repeated value. With no shape it has rank 0.
func (t *Tape) Full(dtype DType, value float64, shape ...int) Tensor {
	t.mustBeMade()
	s := shapeOf("Full", shape...)
	return t.full(t.promoted(dtype.checked("Full")), &s, value)
}

func (t *Tape) full(d backend.DType, shape *backend.Shape, value float64) Tensor {
	return t.leaf(t.engine.Full(d, shape, value), false).tensor()
}

func (t *Tape) input(v *backend.View, tracked bool) *node {
	t.mustBeMade()
	return t.leaf(t.engine.Clone(v, t.promoted(v.DType)), tracked)
}

// lend is input without the copy.
func (t *Tape) lend(v *backend.View, tracked bool) *node {
	if t.mustBeMade(); t.promoted(v.DType) != v.DType {
		return t.input(v, tracked)
	}
	return t.leaf(*v.Retain(), tracked)
}
