package autodiff

import (
	"github.com/backtape/backtape/internal/backend"
)

// sweepState is what a tape knows of its last Backward.
type sweepState struct {
	done, read bool
	root       GraphNode
	nodes      int // on the tape at the time
	pass       *Pass
}

// Backward computes the gradient of x, which has one element, with respect to
// every input of the tape. It replaces the gradients of an earlier Backward, and
// panics if those came from another root and were never read.
func (x Tensor) Backward() {
	n := x.single("Backward")
	n.tape.backward(n.graphNode(), n.tape.engine.Full(n.value.DType, &n.value.Shape, 1))
}

// BackwardFrom is Backward for an x of any shape, given x's own gradient: it
// computes the product of that vector and the Jacobian.
func (x Tensor) BackwardFrom(gradient *Array) {
	n, seed := x.node("BackwardFrom"), gradient.view("BackwardFrom")
	if seed.Shape != n.value.Shape {
		panic(errorf("BackwardFrom", "the Tensor has shape %v and the gradient %v", n.value.Shape, seed.Shape))
	}
	n.tape.backward(n.graphNode(), n.tape.engine.Clone(seed, n.value.DType))
}

// Backward computes the gradient of x with respect to every node of the tape, as [Tensor.Backward] does.
func (x Scalar) Backward() { x.tape("Backward").backward(x.graphNode(), backend.View{}) }

func (t *Tape) mustRecord(op string) {
	if t.mustBeOutsideOps(op); t.inference {
		panic(errorf(op, "an Inference tape records nothing; use NewTape() or NewTape(Evaluation())"))
	}
}

// backward takes over the reference to seed, the gradient of a tensor root.
func (t *Tape) backward(root GraphNode, seed backend.View) {
	t.mustBeIdle("Backward")
	t.mustRecord("Backward")
	if t.last.done && !t.last.read && t.last.root != root {
		panic(errorf("Backward", "this would replace gradients from another root that nothing has read; add the losses and call Backward once"))
	}
	t.mustBeCurrent("Backward", root)
	t.clearGradients()
	nodes, scalars := root.extent()
	t.adjoints = t.clearedAdjoints()
	if n := root.tensor.n; n == nil {
		t.adjoints[root.scalar.id] = 1
	} else if n.tracked {
		n.grad.Add(t.engine, seed)
	} else {
		seed.Release()
	}
	t.reachElements(root)
	t.sweep(nodes, scalars)
	for i := range t.params {
		t.params[i].swept = t.params[i].live
	}
	t.last = sweepState{done: true, root: root, nodes: len(t.nodes)}
}

func (t *Tape) clearGradients() {
	for _, n := range t.nodes[t.last.nodes:] {
		if n.pending != nil {
			n.settle()
		}
	}
	for _, n := range t.nodes {
		n.grad.Clear()
		n.gradDropped = false
	}
	t.last = sweepState{}
}

// mustBeCurrent panics if root depends on a Param that has changed since it was used.
func (t *Tape) mustBeCurrent(op string, root GraphNode) {
	stale := func(n *node) bool { return n != nil && n.param != nil && n.version != n.param.version }
	for _, n := range t.nodes {
		if !stale(n) {
			continue
		}
		root.visit(func(g GraphNode) {
			if n := g.tensor.n; stale(n) {
				panic(errorf(op, "a Param of shape %v has changed since it was used; run the forward pass again after Step, Set or Load", n.value.Shape))
			}
		})
		return
	}
}

// sweep passes gradients from the first nodes and scalars of the tape to their inputs, last first.
func (t *Tape) sweep(nodes, scalars int) {
	defer t.truncate(len(t.nodes))
	defer set(&t.unrecorded, true).undo()
	for i := nodes - 1; i >= 0; i-- {
		n := t.nodes[i]
		if n.scalarsBefore < scalars {
			t.sweepScalars(n.scalarsBefore, scalars)
			scalars = n.scalarsBefore
		}
		if n.op == nil || n.grad.Empty() {
			continue
		}
		t.propagate(n)
		if t.debug {
			t.examineInputsOf(n.graphNode())
		} else if !n.keepGrad {
			n.grad.Clear()
			n.gradDropped = true
		}
	}
	t.sweepScalars(0, scalars)
}

func (t *Tape) propagate(n *node) {
	switch {
	case n.op == packOp:
		t.unpackGradient(n)
		return
	case n.op.Backward != nil:
		t.runBackward(n)
		return
	}
	for i, in := range n.inputs {
		if !in.tracked || n.op.shortcut != nil && n.op.shortcut(n, i) {
			continue
		}
		count := len(t.nodes)
		if term := n.derivative(t.lend(n.grad.View(t.engine), false).tensor(), i); term != nil {
			in.addGradient(*term.value.Retain())
		}
		t.truncate(count)
	}
}

// derivative runs n's rule for one input and checks what it returns.
func (n *node) derivative(g Tensor, input int) *node {
	if n.op.Derivative == nil {
		panic(errorf(n.op.Name, "the Op has no gradient; give it Backward or Derivative"))
	}
	result := n.op.Derivative(Applied{n.tensor()}, g, input)
	if result.IsZero() {
		return nil
	}
	in := n.inputs[input]
	term := in.beside(n.op.Name, result)
	if wide := in.value.Shape; !wide.Broadcast(&term.value.Shape) || wide != term.value.Shape {
		panic(errorf(n.op.Name, "Derivative returned shape %v for input %d, of shape %v", term.value.Shape, input, in.value.Shape))
	}
	return term
}

// addGradient undoes broadcasting, and takes over the reference to term.
func (n *node) addGradient(term backend.View) {
	e := n.tape.engine
	if term.Shape != n.value.Shape {
		wide := term
		term = e.SumTo(&wide, &n.value.Shape)
		wide.Release()
	}
	n.grad.Add(e, term)
}

// KeepGrad makes Backward keep the gradient of an intermediate Tensor, and returns x.
func (x Tensor) KeepGrad() Tensor {
	x.alive("KeepGrad").keepGrad = true
	return x
}

func (n *node) keepsGradient() bool { return n.op == nil || n.keepGrad || n.tape.debug }

// readGradients checks that there are gradients, and notes that they were read.
func (t *Tape) readGradients() {
	if !t.last.done {
		t.mustRecord("Grad")
		panic(errorf("Grad", "there are no gradients yet; call Backward first"))
	}
	t.last.read = true
}

// Grad returns, as a constant, the gradient of the last Backward's root with
// respect to x. It is zero if the root does not depend on x. Grad panics before
// Backward, for a constant, and for an intermediate Tensor without KeepGrad.
func (x Tensor) Grad() Tensor {
	n := x.node("Grad")
	t, source := n.tape, n
	switch {
	case t.inference:
	case !n.tracked:
		panic(errorf("Grad", "the Tensor of shape %v is a constant; make it with Var, or from a Param that is not frozen", n.value.Shape))
	case t.last.done && (!n.keepsGradient() || n.gradDropped):
		panic(errorf("Grad", "the gradient of the intermediate Tensor of shape %v was not kept; call KeepGrad on it before Backward, or use a Debug tape", n.value.Shape))
	}
	t.readGradients()
	if n.param != nil && n.id >= t.last.nodes && t.use(n.param).swept != nil { // a Step has renewed the node
		source = t.use(n.param).swept
	}
	if source.grad.Empty() {
		return t.full(n.value.DType, &n.value.Shape, 0)
	}
	return source.gradientTensor()
}

// gradientTensor returns n's gradient without computing any of it that is still factored.
func (n *node) gradientTensor() Tensor {
	handle := n.tape.push(&backend.View{Shape: n.value.Shape, DType: n.value.DType})
	handle.pending = &n.grad
	return handle.tensor()
}
