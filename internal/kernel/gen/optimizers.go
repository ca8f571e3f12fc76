package main

import ew "github.com/backtape/backtape/internal/elementwise"

// In all of these, the gradient is g + decay·w, and step is the signed rate.
func optimizerKernels() []description {
	return []description{
		named("SGD", "Operands: w, g. Scalars: step, decay.", func(p *program) {
			update(p, func(w, g, step vec) vec { return g.fma(step, w) })
		}),
		named("Momentum", "v = momentum·v + gain·g; w += step·(ofG·g + ofV·v). Operands: w, g, v. Scalars: step, decay, momentum, gain, ofG, ofV.", func(p *program) {
			update(p, func(w, g, step vec) vec {
				velocity := average(p.operand(), p.scalar(), g.mul(p.scalar()))
				ofG, ofV := p.scalar(), p.scalar()
				return velocity.fma(ofV, g.mul(ofG)).fma(step, w)
			})
		}),
		named("Adam", "w = keep·w + step·m/(√v·correction + ε). Operands: w, g, m, v. Scalars: step, decay, β₁, 1−β₁, β₂, 1−β₂, correction, ε, keep.", func(p *program) {
			update(p, func(w, g, step vec) vec {
				mean := average(p.operand(), p.scalar(), g.mul(p.scalar()))
				square := average(p.operand(), p.scalar(), g.mul(p.scalar()).mul(g))
				spread := square.with(opSqrt).fma(p.scalar(), p.scalar())
				return mean.div(spread).fma(step, w.mul(p.scalar()))
			})
		}),
		named("RMSProp", "w += step·g/(√v + ε). Operands: w, g, v. Scalars: step, decay, α, 1−α, ε.", func(p *program) {
			update(p, func(w, g, step vec) vec { return rescaled(g).fma(step, w) })
		}),
		named("RMSPropMomentum", "b = momentum·b + g/(√v + ε); w += step·b. Operands: w, g, v, b. Scalars: step, decay, α, 1−α, ε, momentum.", func(p *program) {
			update(p, func(w, g, step vec) vec {
				direction := rescaled(g)
				return average(p.operand(), p.scalar(), direction).fma(step, w)
			})
		}),
	}
}

func update(p *program, next func(w, g, step vec) vec) {
	weights, gradient, step, decay := p.operand(), p.operand(), p.scalar(), p.scalar()
	p.each(func() {
		w := weights.load()
		weights.store(next(w, decay.apply(ew.Chain, w).add(gradient.load()), step))
	})
}

// average updates state to keep·state + addend. A state that decays towards 0
// stops short of the denormals, which would slow every later step.
func average(state *operand, keep, addend vec) vec {
	p := state.p
	next := state.load().fma(keep, addend)
	next = next.apply(ew.Abs).ifLess(p.byType(0x1p-120, 0x1p-1000), p.num(0), next)
	state.store(next)
	return next
}

func rescaled(g vec) vec {
	p := g.p
	square := average(p.operand(), p.scalar(), g.mul(p.scalar()).mul(g))
	return g.div(square.with(opSqrt).add(p.scalar()))
}
