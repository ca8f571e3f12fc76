package main

import "testing"

func TestNetworkMatchesTheExactSolution(t *testing.T) {
	model, _, err := train(1)
	if err != nil {
		t.Fatal(err)
	}
	if got := largestError(model); !(got < 0.005) {
		t.Errorf("the largest error is %v", got)
	}
}
