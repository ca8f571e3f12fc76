package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestTheThreeGradientsAgree(t *testing.T) {
	for _, weights := range [][]float64{startingWeights, {0, 0, 0}, {-2, 1, 0.5}} {
		got := byBackward(weights)
		if diff := cmp.Diff(byDeltaRule(weights), got, cmpopts.EquateApprox(1e-13, 0)); diff != "" {
			t.Errorf("the delta rule at %v: %s", weights, diff)
		}
		if diff := cmp.Diff(byDifferences(weights), got, cmpopts.EquateApprox(1e-7, 0)); diff != "" {
			t.Errorf("differences at %v: %s", weights, diff)
		}
	}
}

func TestDescentLowersTheError(t *testing.T) {
	if before, after := errorAt(startingWeights), errorAt(descend(startingWeights, 1, 100)); !(after < before/20) {
		t.Errorf("the error went from %v to %v", before, after)
	}
}

func TestGraphShowsTheGradient(t *testing.T) {
	path := filepath.Join(t.TempDir(), "neuron.dot")
	if err := writeGraph(path); err != nil {
		t.Fatal(err)
	}
	if dot, err := os.ReadFile(path); err != nil || !strings.Contains(string(dot), "−0.07467") {
		t.Errorf("no ∂E/∂W₁ in %s (%v)", dot, err)
	}
}
