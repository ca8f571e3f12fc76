package autodiff

import (
	"github.com/backtape/backtape/internal/backend"
)

// node is a tensor on a tape. Nodes and their slices are reused after Reset.
type node struct {
	tape *Tape
	id   int
	// generation counts the node's uses, so that a handle to an earlier one is caught.
	generation uint64
	nodeInfo
	inputs []*node
	ints   []int
	floats []float64
	saved  []backend.View
	value  backend.View
	grad   backend.Gradient
}

// nodeInfo is the part of a node that starts as zero.
type nodeInfo struct {
	op *Op // nil for an input
	// tracked says that the value depends on a differentiable input.
	tracked, keepGrad, derived bool
	scope                      int32
	// gradDropped says that the last Backward recycled the gradient.
	gradDropped bool
	// scalarsBefore places the node among the tape's scalars.
	scalarsBefore int
	param         *Param
	version       uint64
	// pending is a gradient whose values this node takes when they are first needed.
	pending    *backend.Gradient
	name, site string
}

func (n *node) tensor() Tensor { return Tensor{n, n.generation} }

// push appends a node, which takes over the reference to value.
func (t *Tape) push(value *backend.View) *node {
	id := len(t.nodes)
	if id == cap(t.nodes) || t.nodes[:id+1][id] == nil {
		t.nodes = append(t.nodes, &node{tape: t, id: id})
	}
	t.nodes = t.nodes[:id+1]
	n := t.nodes[id]
	n.value, n.scalarsBefore, n.scope, n.derived = *value, t.scalarCount(), t.scope, t.deriving
	return n
}

func (t *Tape) leaf(value backend.View, tracked bool) *node {
	n := t.push(&value)
	n.tracked = tracked && t.recording()
	if t.debug {
		t.examine(n, "an input")
	}
	return n
}

// record appends the result of an op, and takes over the reference to value.
func (t *Tape) record(op *Op, value backend.View, inputs ...*node) *node {
	n := t.push(&value)
	if t.recording() {
		n.op = op
		for _, in := range inputs {
			n.inputs, n.tracked = append(n.inputs, in), n.tracked || in.tracked
		}
	}
	if t.debug {
		t.examine(n, op.Name)
	}
	return n
}

// with stores an op's settings and returns the result.
func (n *node) with(ints ...int) Tensor {
	n.ints = append(n.ints[:0], ints...)
	return n.tensor()
}

// truncate drops the nodes from count on, last first, so that the pool hands
// the same storage to the same ops next time.
func (t *Tape) truncate(count int) {
	for i := len(t.nodes) - 1; i >= count; i-- {
		n := t.nodes[i]
		n.generation++
		n.grad.Clear()
		n.grad.MayFactor = false
		for k := range n.saved {
			n.saved[k].Release()
		}
		n.value.Release()
		n.nodeInfo = nodeInfo{}
		n.inputs, n.ints, n.floats, n.saved = n.inputs[:0], n.ints[:0], n.floats[:0], n.saved[:0]
	}
	t.nodes = t.nodes[:count]
}

// compute returns the value of some ops without recording them.
func (t *Tape) compute(f func() Tensor) backend.View {
	defer t.truncate(len(t.nodes))
	defer set(&t.unrecorded, true).undo()
	return *f().n.value.Retain()
}

// alive returns x's node, which may still be pending.
func (x Tensor) alive(op string) *node {
	if x.n == nil {
		panic(errorf(op, "the Tensor is a zero value; get one from a Tape"))
	}
	if x.n.generation != x.generation {
		panic(errorf(op, "the Tensor is from before its tape's Reset, or from inside a rule that has returned; keep values with Array()"))
	}
	return x.n
}

// node returns x's node, after checking that x may be used.
func (x Tensor) node(op string) *node {
	n := x.alive(op)
	if n.pending != nil {
		n.settle()
	}
	return n
}

func (n *node) settle() { n.value, n.pending = *n.pending.View(n.tape.engine).Retain(), nil }

// own is x.node, and checks that x is on t.
func (t *Tape) own(op string, x Tensor) *node {
	n := x.node(op)
	if n.tape != t {
		hint := ""
		if t != nil && (t.parent == n.tape || n.tape.parent == t) {
			hint = "; pass every Tensor that Recompute's function uses as an input"
		}
		panic(errorf(op, "a Tensor of shape %v is from another tape%s", n.value.Shape, hint))
	}
	return n
}

// beside is y.node, and checks that y can be in one op with n.
func (n *node) beside(op string, y Tensor) *node {
	other := n.tape.own(op, y)
	if other.value.DType != n.value.DType {
		panic(errorf(op, "%v%v and %v%v have different types; convert one with Cast",
			DType(n.value.DType), n.value.Shape, DType(other.value.DType), other.value.Shape))
	}
	return other
}
