package fused

import (
	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

// Recurrence is one layer of an LSTM or a GRU, in one direction. The gates are
// stacked in PyTorch's order: i, f, g, o for an LSTM, and r, z, n for a GRU.
type Recurrence struct {
	// InputWeight is [gates·width, in] and HiddenWeight [gates·width, width]. The biases are optional.
	InputWeight, HiddenWeight, InputBias, HiddenBias autodiff.Tensor
	// Lengths, if not nil, has each sequence's length. Past it the state stands still and the output is 0.
	Lengths []int
	// Reverse runs from the end of each sequence to its start.
	Reverse bool
}

var lstmOp, gruOp = recurrent("LSTM", lstmCell), recurrent("GRU", gruCell)

// LSTM runs x [batch, time, in] from the optional state h and c, each [batch,
// width]. It returns h at every time, [batch, time, width], and the last state.
func LSTM(x, h, c autodiff.Tensor, r Recurrence) (outputs, lastH, lastC autodiff.Tensor) {
	r.check("LSTM", x, 4)
	c = orFull("LSTM", "the state c", c, x, 0, x.Dim(0), r.HiddenWeight.Dim(1))
	return r.run(lstmOp, x, r.InputBias.Add(r.HiddenBias), h, c)
}

// GRU is LSTM for a gated recurrent unit.
func GRU(x, h autodiff.Tensor, r Recurrence) (outputs, lastH autodiff.Tensor) {
	r.check("GRU", x, 3)
	outputs, lastH, _ = r.run(gruOp, x, r.InputBias, h, r.HiddenBias)
	return outputs, lastH
}

// check also fills in the absent biases.
func (r *Recurrence) check(op string, x tensor, gates int) {
	own := r.HiddenWeight
	if x.Rank() != 3 || own.Rank() != 2 || own.Dim(1) == 0 || own.Dim(0) != gates*own.Dim(1) || !hasShape(r.InputWeight, own.Dim(0), x.Dim(2)) {
		panic(errorf(op, "an input of shape %v, which should be [batch time in], does not fit weights of shapes %v and %v", x.Shape(), r.InputWeight.Shape(), own.Shape()))
	}
	r.InputBias, r.HiddenBias = orFull(op, "the input bias", r.InputBias, x, 0, own.Dim(0)), orFull(op, "the hidden bias", r.HiddenBias, x, 0, own.Dim(0))
	if r.Lengths != nil && len(r.Lengths) != x.Dim(0) {
		panic(errorf(op, "%d lengths for an input of shape %v", len(r.Lengths), x.Shape()))
	}
	for _, n := range r.Lengths {
		if n < 0 || n > x.Dim(1) {
			panic(errorf(op, "length %d does not fit an input of shape %v", n, x.Shape()))
		}
	}
}

func (r *Recurrence) run(op *autodiff.Op, x, bias, h, extra tensor) (outputs, lastH, lastC tensor) {
	batch, time, width := x.Dim(0), x.Dim(1), r.HiddenWeight.Dim(1)
	h = orFull(op.Name, "the state h", h, x, 0, batch, width)
	if x = x.Transpose(0, 1); r.Lengths != nil { // whatever pads a sequence must not reach a gradient
		x = autodiff.Where(within(x, r.Lengths), x, x.Tape().Full(x.DType(), 0))
	}
	settings := autodiff.Settings{Ints: append([]int{flag(r.Reverse)}, r.Lengths...)}
	rows := op.ApplyWith(settings, Linear(x, r.InputWeight, bias), r.HiddenWeight, h, extra).Split(0, batch*time, batch, batch)
	return rows[0].Reshape(batch, time, width), rows[1], rows[2]
}

// within returns, for x [time, batch, ...], a [time, batch, 1] constant that is 1 inside each sequence.
func within(x tensor, lengths []int) tensor {
	inside := make([]float64, x.Dim(0)*x.Dim(1))
	for i := range inside {
		inside[i] = float64(flag(len(lengths) == 0 || i/x.Dim(1) < lengths[i%x.Dim(1)]))
	}
	return x.Tape().Const(autodiff.NewArray(inside, x.Dim(0), x.Dim(1), 1)).Cast(x.DType())
}

// A cell takes a step's projected input, the hidden weights and the state. The
// extra input is an LSTM's c, and a GRU's hidden bias, which it returns unchanged.
type cell func(x, weight, h, extra tensor) (nextH, nextExtra tensor)

func lstmCell(x, weight, h, c tensor) (nextH, nextC tensor) {
	n := h.Dim(1)
	gates := x.Add(h.MatMul(weight.Transpose(0, 1))).Split(1, n, n, n, n)
	c = gates[1].Sigmoid().Mul(c).Add(gates[0].Sigmoid().Mul(gates[2].Tanh()))
	return gates[3].Sigmoid().Mul(c.Tanh()), c
}

func gruCell(x, weight, h, bias tensor) (nextH, sameBias tensor) {
	n := h.Dim(1)
	in, own := x.Split(1, n, n, n), h.MatMul(weight.Transpose(0, 1)).Add(bias).Split(1, n, n, n)
	candidate := in[2].Add(in[0].Add(own[0]).Sigmoid().Mul(own[2])).Tanh()
	return candidate.Add(in[1].Add(own[1]).Sigmoid().Mul(h.Sub(candidate))), bias
}

func recurrent(name string, step cell) *autodiff.Op {
	plain := func(a autodiff.Applied) tensor {
		projected, h, extra, settings := a.Input(0), a.Input(2), a.Input(3), a.Settings().Ints
		time, hasCell, zeros := projected.Dim(0), extra.Rank() == 2, h.Tape().Full(h.DType(), 0, h.Shape()...)
		inside, outputs := within(projected, settings[1:]), make([]tensor, time, time+1)
		for t := range time {
			if settings[0] == 1 {
				t = time - 1 - t
			}
			active := inside.Select(0, t)
			nextH, nextExtra := step(projected.Select(0, t), a.Input(1), h, extra)
			h, outputs[t] = autodiff.Where(active, nextH, h), autodiff.Where(active, nextH, zeros)
			if hasCell {
				extra = autodiff.Where(active, nextExtra, extra)
			}
		}
		if !hasCell {
			extra = zeros
		}
		if time == 0 {
			return autodiff.Concat(0, h, extra)
		}
		return autodiff.Concat(0, autodiff.Stack(1, outputs...).Reshape(time*h.Dim(0), h.Dim(1)), h, extra)
	}
	return &autodiff.Op{Name: name, Forward: kernel(backend.Recurrent), Backward: kernel(backend.RecurrentBackward), Plain: plain}
}
