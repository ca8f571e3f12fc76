package fused

import (
	"testing"

	"github.com/backtape/backtape/autodiff"
)

// Add hands one buffer to both its inputs. An op that then adds to the gradient
// of one of them must leave the other's alone.
func TestASharedGradientIsNotWrittenTo(t *testing.T) {
	eachCase(t, 6, false, func(t *testing.T, c opCase, inputs []*autodiff.Array) {
		tape := autodiff.NewTape()
		var x, twins []tensor
		for _, a := range inputs {
			x, twins = append(x, tape.Var(a)), append(twins, tape.Var(a))
		}
		loss := c.run(x).Sin().Sum()
		for i := range x {
			loss = loss.Add(x[i].Add(twins[i]).Square().Sum())
		}
		loss.Backward()
		for _, twin := range twins {
			agree(t, "the other input's gradient", twin.Scale(4).Float64s(), twin.Grad().Float64s(), 0)
		}
	})
}
