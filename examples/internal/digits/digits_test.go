package digits_test

import (
	"slices"
	"testing"

	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/google/go-cmp/cmp"
)

func TestEveryFifthRowIsForTheTest(t *testing.T) {
	train, test, err := digits.Load("")
	if err != nil {
		t.Fatal(err)
	}
	// The file begins 0, 1, … 9.
	want := [][]int{{1438, 1, 8, 8}, {359, 1, 8, 8}, {359, 10}, {0, 1, 2, 3, 5, 6, 7, 8}, {4, 9}}
	got := [][]int{train.Inputs.Shape(), test.Inputs.Shape(), test.Targets.Shape(), train.Labels[:8], test.Labels[:2]}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if pixels := train.Inputs.Float32s(); slices.Min(pixels) != 0 || slices.Max(pixels) != 1 {
		t.Errorf("pixels go from %v to %v", slices.Min(pixels), slices.Max(pixels))
	}
}
