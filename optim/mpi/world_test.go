//go:build mpi

package mpi

import (
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
)

func TestGoroutinesMayCallAndCoresAreShared(t *testing.T) {
	together(t, func(w *World) {
		if threads := runtime.GOMAXPROCS(0); threads > max(runtime.NumCPU()/w.Ranks(), 1) {
			t.Errorf("%d threads for each of %d ranks on %d cores", threads, w.Ranks(), runtime.NumCPU())
		}
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				values := []float64{1, float64(w.Rank())}
				near(t, nil, w.Sum(values), 0)
				near(t, []float64{2, 1}, values, 0)
			})
		}
		group.Wait()
		runtime.GC()
		defer func() { near(t, true, recover() != nil, 0) }() // MPI must leave Go's signal handlers alone
		_ = (*World)(nil).Rank()
	}, 2)
	if *asRank != "" {
		fails(t, Run(func(*World) error { return nil }), "only once")
	}
}

func TestFairShare(t *testing.T) {
	for name, c := range map[string]struct {
		users       [6]float64
		ranks       float64
		limit, want int
	}{
		"unbound":        {[6]float64{3, 3, 3, 3, 3, 3}, 3, 6, 2},
		"own cores":      {[6]float64{1, 1, 1, 1, 1, 1}, 4, 6, 6},
		"shared socket":  {[6]float64{2, 2, 2, 2, 2, 2}, 4, 6, 3},
		"oversubscribed": {[6]float64{9, 9, 9, 9, 9, 9}, 9, 6, 1},
		"container":      {[6]float64{2, 2, 2, 2, 2, 2}, 2, 4, 2},
	} {
		users := make([]float64, maxCores+1)
		copy(users, c.users[:])
		users[maxCores] = c.ranks
		if got := fairShare([]int{0, 1, 2, 3, 4, 5}, users, c.limit); got != c.want {
			t.Errorf("%s: %d threads, want %d", name, got, c.want)
		}
	}
}

func TestRanksThatPartWaysGetErrors(t *testing.T) {
	cases := map[string]func(*World) error{
		"rank 1: no such file":        func(*World) error { return errors.New("rank 1: no such file") },
		"rank 1 is leaving Run":       func(*World) error { return nil },
		"rank 1 calls Sum on 3 value": func(w *World) error { return w.Sum(make([]float64, 3)) },
	}
	if *asRank == "" {
		for cause := range cases {
			succeed(t, 3, cause)
		}
		return
	}
	fails(t, Run(func(w *World) error {
		if w.Rank() == 1 {
			return cases[*asRank](w)
		}
		if err := w.Sum(make([]float64, 2)); !errors.Is(err, ErrStopped) {
			t.Errorf("got %v", err)
		}
		return nil
	}), *asRank)
}

func TestAPanicEndsTheJob(t *testing.T) {
	if *asRank == "" {
		if output, err := launch(t, 2, "yes"); err == nil || !strings.Contains(output, "panic: out of ideas") {
			t.Errorf("%v:\n%s", err, output)
		}
		return
	}
	must(t, Run(func(w *World) error {
		if w.Rank() == 1 {
			panic("out of ideas")
		}
		return w.Sum(nil)
	}))
}
