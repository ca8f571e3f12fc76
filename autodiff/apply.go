package autodiff

import (
	"github.com/backtape/backtape/internal/backend"
	"github.com/backtape/backtape/internal/elementwise"
)

// This file turns the table of elementwise functions into tensor ops.

var elementwiseOps [elementwise.Count]Op

func init() {
	for f := range elementwise.Count {
		elementwiseOps[f] = Op{
			Name:       f.String(),
			Derivative: func(a Applied, g Tensor, input int) Tensor { return recordRule(f, a.output.n, g, input) },
			shortcut:   func(n *node, input int) bool { return applyRule(f, n, input) },
		}
	}
}

func apply(f elementwise.Func, operands ...Tensor) Tensor {
	name := f.String()
	first := operands[0].node(name)
	nodes, views, shape, tracked := [3]*node{first}, [3]*backend.View{&first.value}, first.value.Shape, false
	for i, x := range operands {
		if i > 0 {
			nodes[i] = first.beside(name, x)
			if views[i] = &nodes[i].value; !shape.Broadcast(&views[i].Shape) {
				panic(errorf(name, "shapes %v and %v %s", shape, views[i].Shape, whyNoBroadcast(shape, views[i].Shape)))
			}
		}
		tracked = tracked || nodes[i].tracked && f.Rule(i) != nil
	}
	t := first.tape
	n := t.record(&elementwiseOps[f], t.engine.Apply(f, &shape, views[:len(operands)]...), nodes[:len(operands)]...)
	n.tracked = n.tracked && tracked
	return n.tensor()
}

// number returns a constant that can be in one op with x.
func (x Tensor) number(op string, v float64) Tensor {
	n := x.node(op)
	return n.tape.full(n.value.DType, &backend.Shape{}, v)
}

func (x Tensor) withConstant(f elementwise.Func, c float64) Tensor {
	return apply(f, x, x.number(f.String(), c))
}

// tensorAlgebra runs formulas as tensor ops.
type tensorAlgebra struct{ like Tensor }

func (a tensorAlgebra) Number(v float64) Tensor { return a.like.number("Derivative", v) }

func (tensorAlgebra) Apply(f elementwise.Func, args [3]Tensor) Tensor {
	if f == elementwise.Pow && !args[1].n.tracked && args[1].n.value.Rank() == 0 {
		return args[0].PowConst(args[1].Item())
	}
	return apply(f, args[:f.Arity()]...)
}

func recordRule(f elementwise.Func, n *node, g Tensor, input int) Tensor {
	if f.Rule(input) == nil {
		return Tensor{}
	}
	variables := [elementwise.Variables]Tensor{elementwise.Result: n.tensor(), elementwise.Gradient: g}
	for i, in := range n.inputs {
		variables[i] = in.tensor()
	}
	return elementwise.Evaluate(tensorAlgebra{g}, f.Rule(input), &variables)
}

// applyRule is recordRule in one kernel, which the generator made from the same rule.
func applyRule(f elementwise.Func, n *node, input int) bool {
	e := n.tape.engine
	gradient := n.grad.View(e)
	switch rule := f.Rule(input); {
	case rule == nil:
	case rule.Variable == elementwise.Gradient:
		n.inputs[input].addGradient(*gradient.Retain())
	case backend.HasRuleKernel(f, input):
		variables := [elementwise.Variables]*backend.View{elementwise.Result: &n.value, elementwise.Gradient: gradient}
		lastUse := !n.keepsGradient()
		for i, in := range n.inputs {
			variables[i], lastUse = &in.value, lastUse && (i <= input || !in.tracked)
		}
		n.inputs[input].addGradient(e.ApplyRule(f, input, &variables, lastUse))
	default:
		return false
	}
	return true
}
