//go:build mpi

package mpi

import (
	"os"
	"runtime"
)

// maxCores is the size of Linux's usual set of cores.
const maxCores = 1024

// shareCores sets GOMAXPROCS so that the ranks on a machine have, together, one thread for each core.
func shareCores() {
	own := allowedCores()
	users := make([]float64, maxCores+1) // of each core, and lastly of the machine
	for _, core := range own {
		users[core] = 1
	}
	users[maxCores] = 1
	sumOnMachine(users)
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(fairShare(own, users, runtime.GOMAXPROCS(0)))
	}
}

// fairShare divides each core among the ranks that the launcher lets use it.
func fairShare(own []int, users []float64, limit int) int {
	var share float64
	for _, core := range own {
		share += 1 / users[core]
	}
	if limit < len(own) { // a container's limit, which all its ranks draw on
		share = min(share, float64(limit)/users[maxCores])
	}
	return max(int(share+1e-6), 1)
}

func allCores() []int {
	cores := make([]int, min(runtime.NumCPU(), maxCores))
	for i := range cores {
		cores[i] = i
	}
	return cores
}
