//go:build mpi

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/backtape/backtape/internal/mpitest"
)

const asRank = "DISTRIBUTED_TEST_RANK"

func TestMain(m *testing.M) {
	if os.Getenv(asRank) != "" {
		main()
		return
	}
	m.Run()
}

func TestThreeRanksLearnTheDigits(t *testing.T) {
	t.Setenv(asRank, "yes")
	output, err := mpitest.Launch(t, 3)
	_, result, _ := strings.Cut(output, "test accuracy: ")
	var accuracy float64
	if _, scanErr := fmt.Sscanf(result, "%f%%\n", &accuracy); err != nil || scanErr != nil || accuracy < 95 || strings.Count(output, "\n") != 31 {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestMissingDataIsReportedOnce(t *testing.T) {
	t.Setenv(asRank, "yes")
	if output, err := mpitest.Launch(t, 3, "-data", t.TempDir()); err == nil || strings.Count(output, "distributed: ") != 1 {
		t.Errorf("%v:\n%s", err, output)
	}
}
