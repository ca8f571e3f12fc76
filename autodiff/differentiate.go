package autodiff

import (
	"math"

	"github.com/backtape/backtape/internal/backend"
	"github.com/backtape/backtape/internal/elementwise"
)

// Differentiate returns the gradient of y, which has one element, with respect
// to each of wrt. Unlike Backward it records its work, so the results can be
// used in a loss and differentiated again. It leaves the tape's gradients alone,
// and panics if one of wrt is a constant.
func Differentiate(y Tensor, wrt ...Tensor) []Tensor {
	root := y.single("Differentiate")
	t, inputs := root.tape, make([]GraphNode, len(wrt))
	t.mustRecord("Differentiate")
	for i, x := range wrt {
		n := t.own("Differentiate", x)
		if inputs[i] = n.graphNode(); !n.tracked {
			panic(errorf("Differentiate", "the Tensor of shape %v is a constant; make it with Var, or from a Param that is not frozen", n.value.Shape))
		}
	}
	d := t.derive(root.graphNode(), inputs)
	gradients := make([]Tensor, len(wrt))
	for i, x := range wrt {
		if gradients[i] = d.tensors[x.n.id-d.nodesFrom].gradient; gradients[i].IsZero() {
			gradients[i] = t.full(x.n.value.DType, &x.n.value.Shape, 0)
		}
	}
	return gradients
}

// DifferentiateScalars is Differentiate for scalars.
func DifferentiateScalars(y Scalar, wrt ...Scalar) []Scalar {
	t, inputs := y.tape("Differentiate"), make([]GraphNode, len(wrt))
	t.mustRecord("Differentiate")
	for i, x := range wrt {
		t.ownScalar("Differentiate", x)
		x.mustVary("Differentiate")
		inputs[i] = x.graphNode()
	}
	d := t.derive(y.graphNode(), inputs)
	gradients := make([]Scalar, len(wrt))
	for i, x := range wrt {
		if gradients[i] = d.scalars[int(x.id)-d.scalarsFrom].gradient; gradients[i].r == nil {
			gradients[i] = t.ScalarConst(0)
		}
	}
	return gradients
}

// derivation is a sweep that records. It covers the tape from the earliest input on.
type derivation struct {
	t                      *Tape
	nodesFrom, scalarsFrom int
	tensors                []tensorEntry
	scalars                []scalarEntry
}

type tensorEntry struct {
	varies   bool // with the inputs
	gradient Tensor
	// Gradients of single elements wait here, to be added all at once.
	positions []int
	elements  []Scalar
}

type scalarEntry struct {
	varies   bool
	gradient Scalar
}

// A span is a stretch of the tape.
type span struct{ nodesFrom, nodesTo, scalarsFrom, scalarsTo int }

func (t *Tape) derive(root GraphNode, inputs []GraphNode) *derivation {
	t.mustBeCurrent("Differentiate", root)
	defer t.markScalars()
	defer set(&t.deriving, true).undo()
	t.markScalars()

	var s span
	s.nodesTo, s.scalarsTo = root.extent()
	d := &derivation{t: t, nodesFrom: s.nodesTo, scalarsFrom: s.scalarsTo}
	nodesTo, scalarsTo := s.nodesTo, s.scalarsTo
	for _, in := range append(inputs, root) {
		nodes, scalars := in.extent()
		nodesTo, scalarsTo = max(nodesTo, nodes), max(scalarsTo, scalars)
		d.nodesFrom, d.scalarsFrom = min(d.nodesFrom, max(nodes-1, 0)), min(d.scalarsFrom, max(scalars-1, 1))
	}
	s.nodesFrom, s.scalarsFrom = d.nodesFrom, d.scalarsFrom
	d.grow(nodesTo, scalarsTo) // and not over earlier derivations, so that each row of a Jacobian costs the same
	for _, in := range inputs {
		*d.varies(in) = true
	}
	d.mark(s)
	if n := root.tensor.n; n != nil {
		d.addTensor(n, t.full(n.value.DType, &n.value.Shape, 1))
	} else {
		d.addScalar(root.scalar.id, t.ScalarConst(1))
	}
	d.sweep(s)
	return d
}

// grow extends the entries to cover the first nodes and scalars of the tape.
func (d *derivation) grow(nodes, scalars int) {
	d.tensors = append(d.tensors, make([]tensorEntry, nodes-d.nodesFrom-len(d.tensors))...)
	d.scalars = append(d.scalars, make([]scalarEntry, scalars-d.scalarsFrom-len(d.scalars))...)
}

// varies returns g's flag, or nil if g is from before all the inputs.
func (d *derivation) varies(g GraphNode) *bool {
	if n := g.tensor.n; n != nil && n.id >= d.nodesFrom {
		return &d.tensors[n.id-d.nodesFrom].varies
	} else if n == nil && int(g.scalar.id) >= d.scalarsFrom {
		return &d.scalars[int(g.scalar.id)-d.scalarsFrom].varies
	}
	return nil
}

func (d *derivation) wants(g GraphNode) bool {
	flag := d.varies(g)
	return flag != nil && *flag
}

func (d *derivation) scalar(id int) GraphNode {
	return Scalar{r: d.t.current, id: uint32(id)}.graphNode()
}

// mark finds what varies with the inputs, so that no other gradient is recorded.
func (d *derivation) mark(s span) {
	for node, scalar := s.nodesFrom, s.scalarsFrom; node < s.nodesTo || scalar < s.scalarsTo; {
		var g GraphNode
		if node < s.nodesTo && (scalar >= s.scalarsTo || d.t.nodes[node].scalarsBefore <= scalar) {
			g = d.t.nodes[node].graphNode()
			if node++; !g.tensor.n.tracked {
				continue
			}
		} else {
			g = d.scalar(scalar)
			scalar++
		}
		flag := d.varies(g)
		g.eachInput(func(in GraphNode) { *flag = *flag || d.wants(in) })
	}
}

func (d *derivation) sweep(s span) {
	for node, scalar := s.nodesTo-1, s.scalarsTo-1; node >= s.nodesFrom || scalar >= s.scalarsFrom; {
		if node >= s.nodesFrom && (scalar < s.scalarsFrom || d.t.nodes[node].scalarsBefore > scalar) {
			d.sweepTensor(d.t.nodes[node])
			node--
		} else {
			d.sweepScalar(uint32(scalar))
			scalar--
		}
	}
}

func (d *derivation) addTensor(n *node, term Tensor) {
	if !d.wants(n.graphNode()) {
		return
	}
	if wide := &term.n.value.Shape; *wide != n.value.Shape {
		term = term.sumTo(&n.value.Shape)
	}
	if sum := d.tensors[n.id-d.nodesFrom].gradient; !sum.IsZero() {
		term = sum.Add(term)
	}
	d.tensors[n.id-d.nodesFrom].gradient = term
}

func (d *derivation) addScalar(id uint32, term Scalar) {
	if !d.wants(d.scalar(int(id))) {
		return
	}
	sum := &d.scalars[int(id)-d.scalarsFrom].gradient
	if sum.r != nil {
		term = sum.Add(term)
	}
	*sum = term
}

func (d *derivation) sweepTensor(n *node) {
	if e := d.tensors[n.id-d.nodesFrom]; e.elements != nil {
		flat := Pack(e.elements).Cast(DType(n.value.DType)).spread(0, e.positions, n.value.Size())
		d.addTensor(n, flat.reshape(&n.value.Shape))
	}
	g := d.tensors[n.id-d.nodesFrom].gradient
	wanted := false
	n.graphNode().eachInput(func(in GraphNode) { wanted = wanted || d.wants(in) })
	switch {
	case g.IsZero() || !wanted:
	case n.op == packOp:
		for i, id := range n.ints {
			d.addScalar(uint32(id), g.node("Pack").element(i))
		}
	case n.op.Derivative == nil && n.op.Plain != nil:
		d.sweepPlain(n, g)
	case n.op.Derivative == nil:
		panic(errorf(n.op.Name, "the Op has no rule for higher derivatives; give it Derivative or Plain"))
	default:
		for i, in := range n.inputs {
			if !d.wants(in.graphNode()) {
				continue
			}
			if term := n.derivative(g, i); term != nil {
				if d.t.debug && d.t.hasNaN(&term.value) {
					panic(d.t.gradientNaN(n.graphNode()))
				}
				d.addTensor(in, term.tensor())
			}
		}
	}
}

// sweepPlain records a fused op's plain form, and sweeps that in its place.
func (d *derivation) sweepPlain(n *node, g Tensor) {
	t := d.t
	s := span{nodesFrom: len(t.nodes), scalarsFrom: max(t.scalarCount(), 1)}
	again := n.beside(n.op.Name, n.op.Plain(Applied{n.tensor()}))
	if again.value.Shape != n.value.Shape {
		panic(errorf(n.op.Name, "Plain returned shape %v, and Forward %v", again.value.Shape, n.value.Shape))
	}
	s.nodesTo, s.scalarsTo = len(t.nodes), t.scalarCount()
	d.grow(s.nodesTo, s.scalarsTo)
	d.mark(s)
	d.addTensor(again, g)
	d.sweep(s)
}

func (d *derivation) sweepScalar(id uint32) {
	t, g := d.t, d.scalars[int(id)-d.scalarsFrom].gradient
	if g.r == nil {
		return
	}
	n := *t.scalarNode(id)
	give := func(operand uint32, term func() Scalar) {
		if d.wants(d.scalar(int(operand))) {
			x := term()
			if t.debug && math.IsNaN(x.value) {
				panic(t.gradientNaN(d.scalar(int(id))))
			}
			d.addScalar(operand, x)
		}
	}
	switch op := n.op(); {
	case op >= scalarSum:
		ids, slopes := t.terms(&n)
		for i, operand := range ids {
			give(operand, func() Scalar { return d.termOf(id, g, i, slopes[i]) })
		}
	case op == scalarElement && d.wants(t.nodes[n.a()].graphNode()):
		e := &d.tensors[int(n.a())-d.nodesFrom]
		e.positions, e.elements = append(e.positions, int(n.db)), append(e.elements, g)
	case op < scalarInput:
		variables := [elementwise.Variables]Scalar{t.scalarAt(n.a()), {value: n.db}, {}, t.scalarAt(id), g}
		if n.b() != 0 {
			variables[elementwise.Y] = t.scalarAt(n.b())
		}
		for operand, in := range [2]uint32{n.a(), n.b()} {
			if in != 0 && op.Rule(operand) != nil {
				give(in, func() Scalar { return elementwise.Evaluate(scalarAlgebra{t}, op.Rule(operand), &variables) })
			}
		}
	}
}

// termOf returns the gradient for operand i of an n-ary node.
func (d *derivation) termOf(id uint32, g Scalar, i int, slope float64) Scalar {
	t := d.t
	n := t.scalarNode(id)
	ids, _ := t.terms(n)
	switch n.op() {
	case scalarSum:
		return g
	case scalarDot:
		return g.binary(elementwise.Chain, t.scalarAt(ids[i^1]))
	case scalarDotConst:
		return g.withConstant(elementwise.Chain, slope)
	}
	op, inputs := t.customOps[int(n.db)], make([]Scalar, len(ids))
	if op.Derivative == nil {
		panic(errorf(op.Name, "the ScalarOp has no rule for higher derivatives; give it Derivative"))
	}
	for k, operand := range ids {
		inputs[k] = t.scalarAt(operand)
	}
	derivative := op.Derivative(inputs, t.scalarAt(id), i)
	t.ownScalar(op.Name, derivative)
	return g.binary(elementwise.Chain, derivative)
}

// scalarAlgebra records formulas on scalars. A number is a Scalar with no tape.
type scalarAlgebra struct{ t *Tape }

func (scalarAlgebra) Number(v float64) Scalar { return Scalar{value: v} }

func (a scalarAlgebra) Apply(f elementwise.Func, args [3]Scalar) Scalar {
	x, y := args[0], args[1]
	switch {
	case x.r == nil && y.r == nil:
		return Scalar{value: f.Eval(x.value, y.value)}
	case y.r == nil:
		return x.withConstant(f, y.value)
	case x.r == nil:
		x = a.t.ScalarConst(x.value)
	}
	return x.binary(f, y)
}

// sumTo undoes the broadcasting of a shape to x's.
func (x Tensor) sumTo(shape *backend.Shape) Tensor {
	return Reducer{x, true}.sum(backend.BroadcastAxes(shape, &x.n.value.Shape)).reshape(shape)
}
