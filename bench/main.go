// Bench times backtape beside its peers and prints the results as Markdown. README.md in this
// directory says how to install the peers and run each suite.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

type options struct {
	suite                      string
	match                      *regexp.Regexp
	contestants                []string
	threads                    []int
	rounds, batchScale         int
	seconds                    float64
	chart                      string
	torch, jax, gomlx, cmdstan string
}

// A suite's run writes its report even when it also returns the errors of some cases.
type suite struct {
	run     func(ctx context.Context, o options, contestants []contestant, out *strings.Builder) error
	rounds  int
	seconds float64
}

var suites = map[string]suite{
	"train":       {runTrain, 5, 0.2},
	"scalar":      {runScalar, 5, 0.1},
	"sweep":       {runSweep, 3, 0.007},
	"distributed": {runDistributed, 5, 1},
}

func parseFlags() (options, error) {
	o := options{match: regexp.MustCompile(""), threads: []int{1, 2}}
	flag.StringVar(&o.suite, "suite", "train", "train, scalar, sweep or distributed")
	flag.Func("match", "run only the workloads or cases that match this `regexp`", func(s string) (err error) {
		o.match, err = regexp.Compile(s)
		return err
	})
	flag.Func("contestants", "comma-separated `names` (default: backtape and every peer that is given)", func(s string) error {
		o.contestants = strings.Split(s, ",")
		return nil
	})
	flag.Func("threads", "comma-separated thread `counts`; a contestant's best one is reported (default 1,2)", func(s string) error {
		o.threads = nil
		for word := range strings.SplitSeq(s, ",") {
			n, err := strconv.Atoi(word)
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a positive integer", word)
			}
			o.threads = append(o.threads, n)
		}
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 0, "interleaved rounds (default: the suite's own)")
	flag.Float64Var(&o.seconds, "seconds", 0, "seconds of timing per round (default: the suite's own)")
	flag.IntVar(&o.batchScale, "batch-scale", 1, "multiply each workload's batch by this")
	flag.StringVar(&o.chart, "chart", "", "write the train suite's bar chart to this SVG `file`")
	flag.StringVar(&o.torch, "torch", os.Getenv("BENCH_TORCH"), "`python` that has PyTorch ($BENCH_TORCH)")
	flag.StringVar(&o.jax, "jax", os.Getenv("BENCH_JAX"), "`python` that has JAX and Optax ($BENCH_JAX)")
	flag.StringVar(&o.gomlx, "gomlx", os.Getenv("BENCH_GOMLX"), "Go `toolchain` that builds GoMLX, such as go1.27.3 ($BENCH_GOMLX)")
	flag.StringVar(&o.cmdstan, "cmdstan", os.Getenv("BENCH_CMDSTAN"), "conda `environment` that has cmdstan ($BENCH_CMDSTAN)")
	flag.Parse()

	s, ok := suites[o.suite]
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: choose cases with -match", flag.Arg(0))
	case !ok:
		return o, fmt.Errorf("unknown suite %q: want train, scalar, sweep or distributed", o.suite)
	case o.rounds < 0 || o.seconds < 0 || o.batchScale < 1:
		return o, errors.New("-rounds, -seconds and -batch-scale must be positive")
	}
	if o.rounds == 0 {
		o.rounds = s.rounds
	}
	if o.seconds == 0 {
		o.seconds = s.seconds
	}
	return o, nil
}

// matching returns the names that -match selects.
func (o options) matching(names []string) ([]string, error) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !o.match.MatchString(name) })
	if len(names) == 0 {
		return nil, fmt.Errorf("nothing in the %s suite matches %q", o.suite, o.match)
	}
	return names, nil
}

func run() error {
	o, err := parseFlags()
	if err != nil {
		return err
	}
	// A paused child cannot act on an interrupt itself: the context kills it.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	contestants, err := prepare(ctx, o)
	if err != nil {
		return err
	}
	var report strings.Builder
	err = suites[o.suite].run(ctx, o, contestants, &report)
	fmt.Print(report.String())
	return err
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
