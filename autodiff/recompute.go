package autodiff

import "github.com/backtape/backtape/internal/backend"

// Recompute returns f(inputs...) without keeping what f computed on the way.
// Backward runs f again, with the same random numbers, which trades time for
// memory. Running statistics are staged once.
//
// f runs on a tape of its own, which it gets from its inputs. It may use Params
// freely, but every other Tensor must be among the inputs, and any other variable
// that it reads must keep its value until Backward.
func Recompute(f func(x ...Tensor) Tensor, inputs ...Tensor) Tensor {
	t, nodes := nodesOf("Recompute", inputs)
	if need("Recompute", "the function", f != nil); !t.recording() {
		return f(inputs...)
	}
	t.mustBeOutsideOps("Recompute")
	defer set(&t.childInUse, true).undo()
	r := &recomputation{f: f, inputs: len(inputs), random: t.random, evaluation: t.evaluation}
	child := t.childTape(r, t.replaying)
	defer child.forget()
	_, result := r.run(child, nodes)
	for _, u := range child.params {
		r.params, nodes = append(r.params, u.param), append(nodes, t.Param(u.param).n)
	}
	t.random, t.staged = child.random, append(t.staged, child.staged...)
	r.op = Op{Name: "Recompute", Plain: r.plain, Backward: func(c *Call) { r.backward(t, c.frame()) }}
	return t.record(&r.op, t.lasting(&result.value), nodes...).tensor()
}

// recomputation is what running f again needs. The op's inputs are f's, then the Params that f used.
type recomputation struct {
	op         Op
	f          func(x ...Tensor) Tensor
	inputs     int
	params     []*Param
	random     backend.Random
	evaluation bool
}

func (t *Tape) childTape(r *recomputation, replaying bool) *Tape {
	if t.child == nil {
		t.child = &Tape{engine: t.engine, parent: t}
	}
	child := t.child
	child.settings, child.evaluation, child.random, child.replaying = t.settings, r.evaluation, r.random, replaying
	return child
}

// run calls f on the child tape, with leaves that stand for the outer nodes.
func (r *recomputation) run(child *Tape, outer []*node) (leaves []Tensor, result *node) {
	for i, n := range outer {
		leaves = append(leaves, child.lend(&n.value, n.tracked).tensor())
		if i >= r.inputs {
			child.Substitute(r.params[i-r.inputs], leaves[i])
		}
	}
	return leaves, child.own("Recompute", r.f(append([]Tensor(nil), leaves[:r.inputs]...)...))
}

func (r *recomputation) backward(t *Tape, f *backend.Frame) {
	child := t.childTape(r, true)
	defer child.forget()
	outer := make([]*node, len(f.Inputs))
	for i, in := range f.Inputs {
		outer[i] = &node{value: *in.View, nodeInfo: nodeInfo{tracked: in.Grad != nil}}
	}
	leaves, result := r.run(child, outer)
	if result.value.Shape != f.Output.Shape || result.value.DType != f.Output.DType {
		panic(errorf("Recompute", "the function returned shape %v, and %v when run again", f.Output.Shape, result.value.Shape))
	}
	child.backward(result.graphNode(), *f.OutputGrad.Retain())
	for i, leaf := range leaves {
		if !leaf.n.grad.Empty() {
			f.Inputs[i].Grad.Add(t.engine, *leaf.n.grad.View(t.engine).Retain())
		}
	}
}

func (r *recomputation) plain(a Applied) Tensor {
	t := a.output.n.tape
	defer set(&t.random, r.random).undo()
	defer set(&t.evaluation, r.evaluation).undo()
	defer set(&t.replaying, true).undo()
	inputs, before := a.Inputs(), make([]*node, len(r.params))
	for i, x := range inputs { // a node for each, as on the child tape, should f differentiate
		inputs[i] = x.broadcastTo(&x.n.value.Shape)
	}
	for i, p := range r.params { // f must see the nodes that it saw the first time
		u := t.use(p)
		before[i], u.substitute = u.substitute, inputs[r.inputs+i].n
	}
	defer func() {
		for i, p := range r.params {
			t.use(p).substitute = before[i]
		}
	}()
	return r.f(inputs[:r.inputs:r.inputs]...)
}
