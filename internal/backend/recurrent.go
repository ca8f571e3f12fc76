package backend

import "github.com/backtape/backtape/internal/kernel"

// recurrence runs an LSTM or a GRU over all its time steps. Sequences do not
// interact, so each thread takes some through the whole run, with no waiting,
// while the weights stay in its cache.
//
// Inputs: the projected inputs [time, batch, gates·width], the hidden weights,
// the first h, and the first c of an LSTM or the hidden bias of a GRU. Ints: 1 to
// run backward in time, then each sequence's length or nothing. The output's rows
// are the outputs by sequence and time, each sequence's last h, and its last c.
type recurrence struct {
	lstm, reverse, whole bool // whole keeps every step, for the backward pass
	time, batch, width   int
	lengths              []int
	// These have a block of batch rows for each slot. The extra state is c for an
	// LSTM, and a GRU's candidate.
	gates, hidden, extra matrix
}

func newRecurrence(f *Frame, whole bool) *recurrence {
	projected, weights := f.Inputs[0].View, f.Inputs[1].View
	return &recurrence{
		lstm: weights.dims[0] == 4*weights.dims[1], reverse: f.Ints[0] == 1, whole: whole,
		time: projected.dims[0], batch: projected.dims[1], width: weights.dims[1], lengths: f.Ints[1:],
	}
}

// when returns the time of a step, and the slots of the states that enter and leave it.
func (r *recurrence) when(step int) (time, before, after int) {
	time, before, after = step, step, step+1
	if r.reverse {
		time = r.time - 1 - step
		before, after = time+1, time
	}
	if !r.whole {
		before, after = step%2, 1-step%2
	}
	return time, before, after
}

// A span is some sequences of the batch.
type span struct{ from, to int }

func (r *recurrence) slot(m matrix, slot int, s span) matrix {
	return m.rowRange(slot*r.batch+s.from, slot*r.batch+s.to)
}

func (r *recurrence) gate(m matrix, i int) matrix { return m.colRange(i*r.width, (i+1)*r.width) }

// outputsAt returns the rows of the output, or of its gradient, at one time.
func (r *recurrence) outputsAt(m matrix, time int, s span) matrix {
	m = m.rowRange(s.from*r.time+time, m.rows)
	m.rows, m.down = s.to-s.from, m.down*r.time
	return m
}

// eachRun visits the runs of sequences that all have, or all lack, a value at a time.
func (r *recurrence) eachRun(s span, time int, visit func(run span, active bool)) {
	if len(r.lengths) == 0 {
		visit(s, true)
		return
	}
	for from, to := s.from, s.from; from < s.to; from = to {
		active := time < r.lengths[from]
		for to < s.to && (time < r.lengths[to]) == active {
			to++
		}
		visit(span{from, to}, active)
	}
}

func (r *recurrence) eachSpan(e *Engine, run func(h *Engine, s span)) {
	// Few rows at a time would leave the tiles waiting for the weights.
	groups := ceilDiv(r.batch, 24)
	groups = min(roundUp(groups, e.threadsFor(mostPerTask)), ceilDiv(r.batch, 4))
	work := float64(r.time*r.batch/max(groups, 1)) * float64(r.gates.cols*r.gates.step) * (4 + float64(r.width)*workPerMultiply)
	e.split(groups, work, func(h *Engine, from, to int) {
		for group := from; group < to; group++ {
			run(h, span{part(r.batch, groups, group), part(r.batch, groups, group+1)})
		}
	})
}

// Recurrent runs the cells; see the recurrence type.
func Recurrent(f *Frame) {
	e, r, d := f.Engine, newRecurrence(f, f.Training), f.Inputs[0].DType
	inputs, turned := e.consecutiveRows(f.Inputs[0].View), f.Inputs[1].Transpose(0, 1)
	weights := e.withConsecutiveRows(&turned)
	steps := 1
	if r.whole {
		steps = r.time
	}
	gates, hidden, extra := e.newOf(d, steps, r.batch, weights.dims[1]), e.newOf(d, steps+1, r.batch, r.width), e.newOf(d, steps+1, r.batch, r.width)
	r.gates, r.hidden, r.extra = gates.denseRows(), hidden.denseRows(), extra.denseRows()
	f.SetOutput(e.newOf(d, (r.time+2)*r.batch, r.width))
	var biasView View
	if !r.lstm {
		biasView = e.vector(f.Inputs[3].View, r.gates.cols)
	}
	projected, out, w, bias := inputs.matrix(), f.Output.denseRows(), weights.matrix(), biasView.matrix()
	r.eachSpan(e, func(h *Engine, s span) {
		_, last, _ := r.when(0)
		h.copyMatrix(r.slot(r.hidden, last, s), r.slot(f.Inputs[2].matrix(), 0, s))
		if r.lstm {
			h.copyMatrix(r.slot(r.extra, last, s), r.slot(f.Inputs[3].matrix(), 0, s))
		}
		for step := range r.time {
			time, before, after := r.when(step)
			r.eachRun(s, time, func(run span, active bool) {
				if output := r.outputsAt(out, time, run); active {
					r.advance(h, run, step, projected, w, bias)
					h.copyMatrix(output, r.slot(r.hidden, after, run))
				} else {
					output.clear()
					h.copyMatrix(r.slot(r.hidden, after, run), r.slot(r.hidden, before, run))
					h.copyMatrix(r.slot(r.extra, after, run), r.slot(r.extra, before, run))
				}
			})
			last = after
		}
		h.copyMatrix(r.slot(out, r.time, s), r.slot(r.hidden, last, s))
		if r.slot(out, r.time+1, s).clear(); r.lstm {
			h.copyMatrix(r.slot(out, r.time+1, s), r.slot(r.extra, last, s))
		}
	})
	f.keep(gates)
	f.keep(hidden)
	f.keep(extra)
	inputs.Release()
	weights.Release()
	biasView.Release()
}

func (r *recurrence) advance(h *Engine, s span, step int, inputs, weights, bias matrix) {
	time, before, after := r.when(step)
	x := r.slot(inputs, time, s)
	if !r.whole {
		time = 0
	}
	g, previous, next, extra := r.slot(r.gates, time, s), r.slot(r.hidden, before, s), r.slot(r.hidden, after, s), r.slot(r.extra, after, s)
	if next, _, _ := r.when(step + 1); step+1 < r.time {
		h.ahead.add(r.slot(inputs, next, s), r.width)
		if r.whole {
			h.ahead.add(r.slot(r.gates, next, s), r.width)
		}
	}
	if r.lstm {
		h.tiles(&product{c: g, a: previous, b: weights, d: x, alpha: 1}, nil)
		h.rows(kernel.LSTM, next, r.gate(g, 0), r.gate(g, 1), r.gate(g, 2), r.gate(g, 3), r.slot(r.extra, before, s), extra, next)
		return
	}
	h.tiles(&product{c: g, a: previous, b: weights, d: bias, alpha: 1}, nil)
	h.rows(kernel.GRU, next, r.gate(g, 0), r.gate(g, 1), r.gate(g, 2), r.gate(x, 0), r.gate(x, 1), r.gate(x, 2), previous, extra, next)
}

// RecurrentBackward is the gradient of Recurrent.
func RecurrentBackward(f *Frame) {
	e, r, d := f.Engine, newRecurrence(f, true), f.Output.DType
	r.gates, r.hidden, r.extra = f.Saved[0].denseRows(), f.Saved[1].denseRows(), f.Saved[2].denseRows()
	gradient := e.consecutiveRows(f.OutputGrad)
	weights, held := e.packed(f.Inputs[1].matrix())
	dInputs, dHidden, dCell := e.New(d, &f.Inputs[0].Shape), e.newOf(d, r.batch, r.width), e.newOf(d, r.batch, r.width)
	dGates := *dInputs.Retain() // the gradient of h·Wᵀ, which for an LSTM is that of the inputs
	if !r.lstm {
		dGates.Release()
		dGates = e.New(d, &dInputs.Shape)
	}
	b := recurrenceGradients{gradient.matrix(), dInputs.denseRows(), dGates.denseRows(), dHidden.denseRows(), dCell.denseRows()}
	r.eachSpan(e, func(h *Engine, s span) {
		h.copyMatrix(r.slot(b.hidden, 0, s), r.slot(b.output, r.time, s))
		h.copyMatrix(r.slot(b.cell, 0, s), r.slot(b.output, r.time+1, s))
		for step := r.time - 1; step >= 0; step-- {
			time, _, _ := r.when(step)
			r.eachRun(s, time, func(run span, active bool) {
				if active {
					r.retreat(h, run, step, &b, weights)
				} else {
					r.slot(b.inputs, time, run).clear()
					r.slot(b.gates, time, run).clear()
				}
			})
		}
	})
	if in := f.Inputs[1]; in.Grad != nil {
		first := f.Ints[0] * r.batch
		in.Grad.addProduct(e, in.View, b.gates.transposed(), r.hidden.rowRange(first, first+b.gates.rows))
	}
	if !r.lstm {
		dCell.Release()
		dCell = e.SumTo(&dGates, &f.Inputs[3].Shape)
	}
	dGates.Release()
	f.give(0, dInputs)
	f.give(2, dHidden)
	f.give(3, dCell)
	held.release()
	gradient.Release()
}

type recurrenceGradients struct{ output, inputs, gates, hidden, cell matrix }

func (r *recurrence) retreat(h *Engine, s span, step int, b *recurrenceGradients, weights matrix) {
	time, before, after := r.when(step)
	g, dg, dh, dy := r.slot(r.gates, time, s), r.slot(b.gates, time, s), r.slot(b.hidden, 0, s), r.outputsAt(b.output, time, s)
	back := product{c: dh, a: dg, b: weights, alpha: 1}
	if r.lstm {
		h.rows(kernel.LSTMBackward, dh, r.gate(g, 0), r.gate(g, 1), r.gate(g, 2), r.gate(g, 3), r.gate(dg, 0), r.gate(dg, 1), r.gate(dg, 2), r.gate(dg, 3),
			r.slot(r.extra, before, s), r.slot(r.extra, after, s), r.slot(b.cell, 0, s), dh, dy)
	} else {
		dx := r.slot(b.inputs, time, s)
		h.rows(kernel.GRUBackward, dh, r.gate(g, 0), r.gate(g, 1), r.gate(g, 2), r.gate(dg, 0), r.gate(dg, 1), r.gate(dg, 2), r.gate(dx, 2),
			r.slot(r.hidden, before, s), r.slot(r.extra, after, s), dh, dy)
		h.copyMatrix(dx.colRange(0, 2*r.width), dg.colRange(0, 2*r.width))
		back.d = dh
	}
	if next, earlier, _ := r.when(step - 1); step > 0 {
		for _, m := range [...]matrix{r.slot(r.extra, earlier, s), r.slot(b.gates, next, s), r.slot(r.gates, next, s)} {
			h.ahead.add(m, dg.cols)
		}
	}
	h.tiles(&back, nil)
}
