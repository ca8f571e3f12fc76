package autodiff_test

import (
	_ "embed"
	"encoding/json"
	"slices"
	"testing"

	"github.com/backtape/backtape/autodiff"
)

//go:embed testdata/ops.json
var opsFixture []byte

func TestOpsMatchPyTorch(t *testing.T) {
	var fixture map[string]struct {
		Inputs  []list
		Shape   []int
		Results map[string]struct{ Value, Gradient, Second list }
	}
	if err := json.Unmarshal(opsFixture, &fixture); err != nil {
		t.Fatal(err)
	}
	same(t, "number of cases", len(fixture), len(opCases))
	for _, c := range opCases {
		t.Run(c.name, func(t *testing.T) {
			expected, ok := fixture[c.name]
			if !ok {
				t.Fatal("add the op to testdata/ops.py, and run that")
			}
			var at []*autodiff.Array
			for i, values := range expected.Inputs {
				at = append(at, autodiff.NewArray(slices.Clone(values)).Reshape(c.operands[i].shape...))
			}
			same(t, "shape", c.tensors(variables(autodiff.NewTape(), f64, at)).Shape(), expected.Shape)
			for _, dtype := range dtypes {
				r := expected.Results[dtype.String()]
				sameJets(t, dtype.String(), jet(c.tensors, dtype, at, 2), []list{r.Value, r.Gradient, r.Gradient, r.Second}, accuracy[dtype])
			}
		})
	}
}
