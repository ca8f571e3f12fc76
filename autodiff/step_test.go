package autodiff_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/backtape/backtape/autodiff"
)

func weightsOf(params ...*autodiff.Param) (values list) {
	for _, p := range params {
		values = append(values, p.Array().Float64s()...)
	}
	return values
}

func TestStepIsAllOrNothing(t *testing.T) {
	a, b, mean := autodiff.NewParam(vectorOf(1)), autodiff.NewParam(vectorOf(2)), autodiff.NewStatistic(vectorOf(8))
	tape, optimizer := autodiff.NewTape(), &descent{[]*autodiff.Param{a, b, mean}, 1}
	pass := func(slope, keep, add float64) {
		tape.Reset()
		tape.Stage(mean, keep, tape.Full(f64, add, 1))
		tape.Param(a).Add(tape.Param(b).Scale(slope)).Backward()
	}
	step := func(what string, err error, weights ...float64) {
		t.Helper()
		same(t, what, optimizer.Step(tape), err, cmpopts.EquateErrors())
		same(t, what, weightsOf(a, b, mean), weights)
	}
	step("before Backward", autodiff.ErrNoGradient, 1, 2, 8)
	for _, bad := range []list{{nan, 0.5, 1}, {-inf, 0.5, 1}, {1, nan, 1}, {1, 0.5, inf}} {
		pass(bad[0], bad[1], bad[2])
		step("not finite", autodiff.ErrNotFinite, 1, 2, 8)
	}
	pass(3, 0.5, 1)
	step("good", nil, 0, -1, 5)
	step("again", autodiff.ErrAlreadyApplied, 0, -1, 5)
	same(t, "the gradient after Step", tape.Param(b).Grad().Item(), 3)

	stepOnce(t, tape, a)
	same(t, "Commit", tape.Commit(), nil)
	same(t, "another optimizer commits nothing more", weightsOf(a, b, mean), list{-1, -1, 5})
	tape.Var(vectorOf(1)).Backward()
	step("another root", autodiff.ErrNoGradient, -1, -1, 5)
}

func TestStepUpdatesEachReachedParamOnce(t *testing.T) {
	params := mapped(make([]int, 5), func(int) *autodiff.Param { return autodiff.NewParam(vectorOf(1)) })
	tied, frozen, unreached, flat := params[0], params[1], params[2], params[3]
	frozen.Frozen = true
	tape := autodiff.NewTape()
	tape.Param(unreached).Exp()
	tape.Param(tied).Mul(tape.Param(frozen)).At(0).Add(tape.Param(flat).At(0).Scale(0)).Backward()
	var updated []int
	err := autodiff.Step(&updated, tape, append(params, tied), func(i int, _ *autodiff.Update) { updated = append(updated, i) })
	same(t, "error", err, nil)
	same(t, "updated", updated, []int{0, 3})
}

func TestCommit(t *testing.T) {
	mean, frozen := autodiff.NewStatistic(vectorOf(8).Cast(f32)), autodiff.NewStatistic(vectorOf(8))
	frozen.Frozen = true
	tape := autodiff.NewTape()
	for _, add := range []float64{1, 2} {
		tape.Stage(mean, 0.5, tape.Full(f64, add, 1))
		tape.Stage(frozen, 0.5, tape.Full(f64, nan, 1))
	}
	same(t, "staged", weightsOf(mean, frozen), list{8, 8})
	for range 2 {
		same(t, "error", tape.Commit(), nil)
		same(t, "committed in order, once", weightsOf(mean, frozen), list{4.5, 8})
	}
	tape.Stage(mean, 0, tape.Full(f32, 1, 1))
	tape.Reset()
	same(t, "error", tape.Commit(), nil)
	same(t, "forgotten by Reset", weightsOf(mean), list{4.5})
}

// changed is a user's own Gradients.
type changed struct {
	autodiff.Gradients
	change func(tensor) tensor
}

func (c changed) Gradient(p *autodiff.Param) (tensor, bool) {
	g, ok := c.Gradients.Gradient(p)
	if ok {
		g = c.change(g)
	}
	return g, ok
}

func TestAUsersOptimizerWithStateAndGradients(t *testing.T) {
	for _, dtype := range dtypes {
		w := autodiff.NewWeights(autodiff.NewArray(list{1, 2, 3, 4, 5, 6}, 2, 3).Cast(dtype))
		velocity, tape := w.ZerosLike(), autodiff.NewTape()
		momentum := func(gradients autodiff.Gradients) error {
			return autodiff.Step(velocity, gradients, []*autodiff.Param{w}, func(_ int, u *autodiff.Update) {
				v, weights := u.With(velocity).State(0), u.Weights()
				refuses(t, func() { u.State(-1) }, "no state -1")
				for i, g := range u.Gradient() {
					v[i] = v[i]/2 + g
					weights[i] -= v[i]
				}
			})
		}
		for range 2 {
			tape.Reset()
			loss := tape.Param(w).MatMul(tape.Const(vectorOf(2, 4, 6).Cast(dtype))).Sum()
			loss.Backward()
			if momentum(changed{tape, func(g tensor) tensor { return g.Sum() }}) == nil {
				t.Error("a gradient of the wrong shape was applied")
			}
			same(t, "error", momentum(changed{tape, func(g tensor) tensor { return g.Scale(0.5) }}), nil)
			refuses(t, loss.Backward, "has changed")
		}
		same(t, "weights", weightsOf(w), list{-1.5, -3, -4.5, 1.5, 0, -1.5})
		same(t, "velocity", weightsOf(velocity), slices.Repeat(list{1.5, 3, 4.5}, 2))
	}
}
