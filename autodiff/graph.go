package autodiff

import (
	"slices"
	"sort"

	"github.com/backtape/backtape/internal/elementwise"
)

// Node is a Scalar or a Tensor.
type Node interface {
	// Inspect returns a read-only view of the node.
	Inspect() GraphNode
}

// GraphNode is a read-only view of a node and, through Inputs, of the graph
// behind it. Two views of one node are equal. It lasts until the tape's Reset.
type GraphNode struct {
	tensor Tensor
	scalar Scalar
}

// Kind is a node's role in a graph.
type Kind uint8

// The kinds.
const (
	KindOp       Kind = iota // the result of an op
	KindInput                // from Scalar or Var
	KindParam                // from Tape.Param
	KindConstant             // any other leaf
)

// Inspect returns a read-only view of x.
func (x Tensor) Inspect() GraphNode { return x.node("Inspect").graphNode() }

// Inspect returns a read-only view of x.
func (x Scalar) Inspect() GraphNode {
	x.tape("Inspect")
	return x.graphNode()
}

func (n *node) graphNode() GraphNode { return GraphNode{tensor: n.tensor()} }

// The value is left out, as a NaN would make the view unequal to itself.
func (x Scalar) graphNode() GraphNode { return GraphNode{scalar: Scalar{r: x.r, id: x.id}} }

// IsScalar reports whether the node is a Scalar.
func (g GraphNode) IsScalar() bool { return g.tensor.n == nil }

// Recorded reports whether the node's tape keeps a graph; an Inference tape does not.
// The other methods panic if it does not.
func (g GraphNode) Recorded() bool { return !g.anyTape().inference }

func (g GraphNode) anyTape() *Tape {
	if g.IsScalar() {
		return g.scalar.tape("Inspect")
	}
	return g.tensor.alive("Inspect").tape
}

// open returns the tape, and the node of one kind or the other.
func (g GraphNode) open() (*Tape, *node, *scalarNode) {
	t := g.anyTape()
	if t.inference {
		panic(errorf("Inspect", "an Inference tape records no graph"))
	}
	if g.IsScalar() {
		return t, nil, t.scalarNode(g.scalar.id)
	}
	return t, g.tensor.n, nil
}

// Kind returns the node's role.
func (g GraphNode) Kind() Kind {
	switch _, n, s := g.open(); {
	case s != nil && s.op() == scalarInput, n != nil && n.op == nil && n.param == nil && n.tracked:
		return KindInput
	case n != nil && n.param != nil:
		return KindParam
	case s != nil && s.op() == scalarConstant, n != nil && n.op == nil:
		return KindConstant
	}
	return KindOp
}

// Op returns the name of the op that made the node, or "" for a leaf.
func (g GraphNode) Op() string {
	switch t, n, s := g.open(); {
	case g.Kind() != KindOp:
		return ""
	case n != nil:
		return n.op.Name
	case s.op() == scalarCustom:
		return t.customOps[int(s.db)].Name
	default:
		return scalarOpName(s.op())
	}
}

// Constant returns the second operand of a scalar op such as Scale, which is no node of its own.
func (g GraphNode) Constant() (value float64, ok bool) {
	if _, _, s := g.open(); s != nil && s.op() < elementwise.Count && s.op().Arity() == 2 && s.b() == 0 {
		return s.db, true
	}
	return 0, false
}

// Name returns what Named set.
func (g GraphNode) Name() string {
	t, n, _ := g.open()
	if n != nil {
		return n.name
	}
	return t.scalarNames[g.scalar.id]
}

// Param returns the Param of a KindParam node, or nil.
func (g GraphNode) Param() *Param {
	if _, n, _ := g.open(); n != nil {
		return n.param
	}
	return nil
}

// Value returns a copy of the node's values. A Scalar's has rank 0.
func (g GraphNode) Value() *Array {
	_, n, s := g.open()
	if n != nil {
		return g.tensor.Array()
	}
	return generate("Inspect", Float64, nil, func(int) float64 { return s.value })
}

// Grad returns a copy of the node's gradient from the last Backward, or nil if
// it has none or that was not kept.
func (g GraphNode) Grad() *Array {
	switch t, n, s := g.open(); {
	case !t.last.done:
	case n != nil && !n.grad.Empty():
		return copyOf(t.engine, n.grad.View(t.engine), n.value.DType)
	case s != nil && s.op() != scalarConstant && int(g.scalar.id) < len(t.adjoints):
		return generate("Inspect", Float64, nil, func(int) float64 { return t.adjoints[g.scalar.id] })
	}
	return nil
}

// Scopes returns the scopes that the node was recorded in, outermost first.
func (g GraphNode) Scopes() (scopes []Scope) {
	t, n, _ := g.open()
	id := t.scalarMark(g.scalar.id).scope
	if n != nil {
		id = n.scope
	}
	for ; id != 0; id = t.scopeList[id-1].parent {
		scopes = append(scopes, Scope{int(id), t.scopeList[id-1].name})
	}
	slices.Reverse(scopes)
	return scopes
}

// Derived reports whether Differentiate recorded the node.
func (g GraphNode) Derived() bool {
	t, n, _ := g.open()
	if n != nil {
		return n.derived
	}
	return t.scalarMark(g.scalar.id).derived
}

// Inputs returns the node's operands, in order.
func (g GraphNode) Inputs() (inputs []GraphNode) {
	g.eachInput(func(in GraphNode) { inputs = append(inputs, in) })
	return inputs
}

func (g GraphNode) eachInput(visit func(GraphNode)) {
	t, n, s := g.open()
	visitScalar := func(id uint32) { visit(Scalar{r: t.current, id: id}.graphNode()) }
	switch {
	case s != nil && s.op() == scalarElement:
		visit(t.nodes[s.a()].graphNode())
	case s != nil:
		t.operands(s, visitScalar)
	case n.op == packOp:
		for _, id := range n.ints {
			visitScalar(uint32(id))
		}
	default:
		for _, in := range n.inputs {
			visit(in.graphNode())
		}
	}
}

// extent returns how many of the tape's nodes and scalars were recorded up to and including g.
func (g GraphNode) extent() (nodes, scalars int) {
	if n := g.tensor.n; n != nil {
		return n.id + 1, n.scalarsBefore
	}
	all, id := g.scalar.r.tape.nodes, int(g.scalar.id)
	return sort.Search(len(all), func(i int) bool { return all[i].scalarsBefore > id }), id + 1
}

// visit calls f once for g and for each node that g depends on.
func (g GraphNode) visit(f func(GraphNode)) {
	nodes, scalars := g.extent()
	seenNodes, seenScalars := make([]bool, nodes), make([]bool, scalars)
	stack := []GraphNode{g}
	for len(stack) > 0 {
		next := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		f(next)
		next.eachInput(func(in GraphNode) {
			seen, id := seenScalars, int(in.scalar.id)
			if !in.IsScalar() {
				seen, id = seenNodes, in.tensor.n.id
			}
			if !seen[id] {
				seen[id], stack = true, append(stack, in)
			}
		})
	}
}
