// Package mpitest starts MPI jobs for tests, on this machine only.
package mpitest

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// onThisMachine keeps Open MPI to shared memory and loopback, and lets it run in a small container.
var onThisMachine = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_btl_vader_single_copy_mechanism=none",
	"OMPI_MCA_oob_tcp_if_include=127.0.0.0/8", "OMPI_MCA_mpi_yield_when_idle=1", "OMPI_MCA_odls_base_sigkill_timeout=0",
	"GOMAXPROCS=",
}

// Launch runs the test binary under mpirun, and returns what the ranks printed. It fails the test if the job hangs.
func Launch(t *testing.T, ranks int, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	launcher := []string{"-n", strconv.Itoa(ranks), "--oversubscribe", "--bind-to", "none", os.Args[0]}
	job := exec.CommandContext(ctx, "mpirun", append(launcher, args...)...)
	job.Env = append(os.Environ(), onThisMachine...)
	job.Cancel, job.WaitDelay = func() error { return job.Process.Signal(os.Interrupt) }, 10*time.Second
	output, err := job.CombinedOutput()
	if ctx.Err() != nil {
		t.Fatalf("the job hung:\n%s", output)
	}
	return string(output), err
}
