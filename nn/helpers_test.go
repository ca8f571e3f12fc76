package nn_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

func initializer(seed uint64) *nn.Initializer { return nn.NewInitializer(seed, autodiff.Float64) }

func random(shape ...int) *autodiff.Array { return initializer(99).Normal(0, 1, shape...) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

var byValue = cmp.Transformer("values", func(a *autodiff.Array) (v struct {
	Shape  []int
	Values []float64
}) {
	v.Shape, v.Values = a.Shape(), a.Float64s()
	return v
})

func equal[T any](t *testing.T, what string, want, got T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, append(options, byValue, cmpopts.EquateEmpty())...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func within(tolerance float64) cmp.Option { return cmpopts.EquateApprox(tolerance, tolerance) }

func stateOf(t *testing.T, model any) map[string]*autodiff.Array {
	t.Helper()
	state, err := nn.State(model)
	must(t, err)
	return state
}

// descend takes one step of plain gradient descent.
func descend(tape *autodiff.Tape, model any) error {
	return autodiff.Step(new(int), tape, nn.Params(model), func(_ int, u *autodiff.Update) {
		weights := u.Weights()
		for i, g := range u.Gradient() {
			weights[i] -= 0.1 * g
		}
	})
}
