package autodiff

import (
	"slices"

	"github.com/backtape/backtape/internal/backend"
)

// Op declares an operation on tensors. The library's own ops are declared the
// same way. An Op needs Forward, and for its gradient at least one of the rest.
type Op struct {
	Name string
	// Forward computes the result from the inputs' values.
	Forward func(c *Call)
	// Backward adds to the inputs' gradients, working on values. It is the fast
	// way, and serves first derivatives only.
	Backward func(c *Call)
	// Derivative returns the gradient for one input, given the result's gradient g,
	// in Tensor ops, so that it serves every order. It may return the zero Tensor
	// for no gradient, or one that the input broadcasts to.
	Derivative func(a Applied, g Tensor, input int) Tensor
	// Plain computes the result again in Tensor ops. An Op that has Backward and no
	// Derivative gets its higher derivatives from it.
	Plain func(a Applied) Tensor

	// shortcut adds to one input's gradient as Derivative would, or declines.
	shortcut func(n *node, input int) bool
}

// Settings is an op's arguments that are not tensors.
type Settings struct {
	Ints   []int
	Floats []float64
}

// Apply runs op on inputs of one tape and one type, and records it.
func (op *Op) Apply(inputs ...Tensor) Tensor { return op.ApplyWith(Settings{}, inputs...) }

// ApplyWith is Apply with settings, which it copies.
func (op *Op) ApplyWith(settings Settings, inputs ...Tensor) Tensor {
	if need("Apply", "the Op", op != nil); op.Forward == nil || len(inputs) == 0 {
		panic(errorf(op.Name, "an Op needs a Forward function and at least one input"))
	}
	first := inputs[0].node(op.Name)
	t, nodes, tracked := first.tape, make([]*node, 0, 8), false
	for _, x := range inputs {
		nodes = append(nodes, first.beside(op.Name, x))
		tracked = tracked || x.n.tracked
	}
	f := t.openCall(op.Name, nodes)
	f.Ints, f.Floats = append(f.Ints[:0], settings.Ints...), append(f.Floats[:0], settings.Floats...)
	f.Training = tracked && t.recording()
	defer f.Discard()
	t.runCall(op.Name, op.Forward)
	if !f.HasOutput {
		panic(errorf(op.Name, "Forward did not call Output"))
	}
	f.HasOutput = false // the node takes it, even if a Debug tape then panics
	n := t.record(op, f.Output, nodes...)
	n.floats, n.saved, f.Saved = append(n.floats, f.Floats...), append(n.saved, f.Saved...), f.Saved[:0]
	return n.with(f.Ints...)
}

// openCall prepares the tape's one Call.
func (t *Tape) openCall(op string, inputs []*node) *backend.Frame {
	f := t.call.frame()
	if f.Engine != nil {
		panic(errorf(op, "Forward and Backward work on values and cannot apply an Op on the same tape; use Derivative"))
	}
	f.Inputs, f.Saved, f.OutputGrad, f.HasOutput = f.Inputs[:0], f.Saved[:0], nil, false
	for _, n := range inputs {
		f.Inputs = append(f.Inputs, backend.Input{View: &n.value})
	}
	return f
}

func (t *Tape) runCall(op string, run func(*Call)) {
	defer blame(op)
	f := t.call.frame()
	f.Engine = t.engine
	defer f.Close()
	run(&t.call)
}

// runBackward calls n's Backward function.
func (t *Tape) runBackward(n *node) {
	f := t.openCall(n.op.Name, n.inputs)
	for i, in := range n.inputs {
		if in.tracked {
			f.Inputs[i].Grad = &in.grad
		}
	}
	f.Ints, f.Floats, f.Saved = append(f.Ints[:0], n.ints...), append(f.Floats[:0], n.floats...), append(f.Saved, n.saved...)
	f.Output, f.HasOutput, f.OutputGrad = n.value, true, n.grad.View(t.engine)
	t.runCall(n.op.Name, n.op.Backward)
}

// Call lends storage to an Op's Forward or Backward. Slices are row-major
// float64, whatever the tensors' type, and last until the function returns.
type Call backend.Sealed

func (c *Call) frame() *backend.Frame { return (*backend.Sealed)(c).Open() }

func (c *Call) input(method string, i int) backend.Input {
	f := c.open(method)
	if i < 0 || i >= len(f.Inputs) {
		panic(errorf(method, "there is no input %d among %d", i, len(f.Inputs)))
	}
	return f.Inputs[i]
}

func (c *Call) open(method string) *backend.Frame {
	if c == nil || c.frame().Engine == nil {
		panic(errorf(method, "used after the function that it was passed to returned"))
	}
	return c.frame()
}

// Settings returns what was passed to ApplyWith.
func (c *Call) Settings() Settings {
	f := c.open("Settings")
	return Settings{f.Ints, f.Floats}
}

// Shape returns the shape of an input.
func (c *Call) Shape(input int) []int { return slices.Clone(c.input("Shape", input).Dims()) }

// Input returns the values of an input, to read.
func (c *Call) Input(i int) []float64 { return c.open("Input").Lend(c.input("Input", i).View, false) }

// Output returns the result. In Forward it has the given shape and starts as
// zeros, to fill. In Backward it is to read, and needs no shape.
func (c *Call) Output(shape ...int) []float64 {
	f := c.open("Output")
	if !f.HasOutput {
		s := shapeOf("Output", shape...)
		f.SetOutput(f.Engine.New(f.Inputs[0].DType, &s))
		f.Engine.Fill(&f.Output, 0)
	}
	return f.Lend(&f.Output, f.OutputGrad == nil)
}

// OutputGrad returns the gradient of the result, to read. It is for Backward.
func (c *Call) OutputGrad() []float64 {
	f := c.open("OutputGrad")
	if f.OutputGrad == nil {
		panic(errorf("OutputGrad", "there is no gradient in Forward"))
	}
	return f.Lend(f.OutputGrad, false)
}

// InputGrad returns zeros to add an input's gradient to, or nil if that gradient
// is not needed. It is for Backward.
func (c *Call) InputGrad(i int) []float64 {
	if c.input("InputGrad", i).Grad == nil {
		return nil
	}
	return c.frame().LendTerm(i)
}

// Applied is one recorded use of an Op, as its Derivative and Plain see it.
type Applied struct{ output Tensor }

// Output returns the op's result.
func (a Applied) Output() Tensor { return a.output }

// Inputs returns the op's inputs.
func (a Applied) Inputs() (inputs []Tensor) {
	for _, in := range a.output.node("Inputs").inputs {
		inputs = append(inputs, in.tensor())
	}
	return inputs
}

// Input returns one of the op's inputs.
func (a Applied) Input(i int) Tensor {
	inputs := a.output.node("Input").inputs
	if i < 0 || i >= len(inputs) {
		panic(errorf("Input", "there is no input %d among %d", i, len(inputs)))
	}
	return inputs[i].tensor()
}

// Settings returns a copy of what was passed to ApplyWith.
func (a Applied) Settings() Settings {
	n := a.output.node("Settings")
	return Settings{slices.Clone(n.ints), slices.Clone(n.floats)}
}

func (a Applied) ints() []int { return a.output.n.ints }

func (a Applied) inputShape(i int) *backend.Shape { return &a.output.n.inputs[i].value.Shape }

// CustomGradient returns a function that computes what f does, but whose gradient
// comes from derivative, as for [Op.Derivative]. Only the inputs get gradients.
func CustomGradient(name string, f func(x ...Tensor) Tensor, derivative func(a Applied, g Tensor, input int) Tensor) func(x ...Tensor) Tensor {
	need("CustomGradient", "a function", f != nil && derivative != nil)
	op := &Op{Name: name, Derivative: derivative}
	return func(inputs ...Tensor) Tensor {
		nodesOf(name, inputs)
		result := f(slices.Clone(inputs)...)
		t, nodes := nodesOf(name, inputs) // again, as f may have called Reset
		return t.record(op, t.lasting(&t.own(name, result).value), nodes...).tensor()
	}
}

// nodesOf checks that there are inputs and that they share a tape.
func nodesOf(op string, inputs []Tensor) (t *Tape, nodes []*node) {
	if len(inputs) == 0 {
		panic(errorf(op, "needs at least one Tensor"))
	}
	t = inputs[0].node(op).tape
	for _, x := range inputs {
		nodes = append(nodes, t.own(op, x))
	}
	return t, nodes
}
