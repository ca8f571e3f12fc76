//go:build mpi

package mpi

import (
	"flag"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/backtape/backtape/internal/mpitest"
)

var asRank = flag.String("rank", "", "run as one rank of a job, with this argument")

// launch runs the present test again on each rank of a job.
func launch(t *testing.T, ranks int, argument string) (string, error) {
	return mpitest.Launch(t, ranks, "-test.run=^"+t.Name()+"$", "-rank", argument)
}

func succeed(t *testing.T, ranks int, argument string) string {
	t.Helper()
	output, err := launch(t, ranks, argument)
	if err != nil || strings.Count(output, "PASS") != ranks {
		t.Fatalf("on %d ranks: %v\n%s", ranks, err, output)
	}
	return output
}

// together runs work on jobs of each of the given sizes.
func together(t *testing.T, work func(*World), sizes ...int) {
	if *asRank == "" {
		for _, ranks := range sizes {
			succeed(t, ranks, "yes")
		}
		return
	}
	must(t, Run(func(w *World) error {
		work(w)
		return nil
	}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func near[T any](t *testing.T, want, got T, margin float64) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, margin), cmpopts.EquateNaNs()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func fails(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want one about %q", err, cause)
	}
}
