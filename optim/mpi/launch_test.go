//go:build mpi

package mpi

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

var asRank = flag.String("rank", "", "run as one rank of a job, with this argument")

// onThisMachine keeps Open MPI to shared memory and loopback, and lets it run in a small container.
var onThisMachine = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_btl_vader_single_copy_mechanism=none",
	"OMPI_MCA_oob_tcp_if_include=127.0.0.0/8", "OMPI_MCA_mpi_yield_when_idle=1", "OMPI_MCA_odls_base_sigkill_timeout=0",
	"GOMAXPROCS=",
}

// launch runs the present test again under mpirun, and returns what the ranks printed.
func launch(t *testing.T, ranks int, argument string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	job := exec.CommandContext(ctx, "mpirun", "-n", strconv.Itoa(ranks), "--oversubscribe", "--bind-to", "none",
		os.Args[0], "-test.run=^"+t.Name()+"$", "-rank", argument)
	job.Env = append(os.Environ(), onThisMachine...)
	job.Cancel, job.WaitDelay = func() error { return job.Process.Signal(os.Interrupt) }, 10*time.Second
	output, err := job.CombinedOutput()
	if ctx.Err() != nil {
		t.Fatalf("the job hung:\n%s", output)
	}
	return string(output), err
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
