package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/backtape/backtape/bench/internal/protocol"
)

// A result is one contestant's run of one case, at its best thread count.
type result struct {
	threads     int
	params      int
	first, last float64 // the value after the first step and after the last
	micros      float64 // median over rounds
	peakMiB     float64
	startup     time.Duration // from the start of the process to the end of this case's first step
}

// results holds one case's results by contestant.
type results map[string]result

// A field is every contestant at every thread count.
type field struct {
	ctx         context.Context
	contestants []contestant
	threads     []int
	children    []*child
}

func (f *field) stop() {
	for _, c := range f.children {
		c.stop()
	}
	f.children = nil
}

// child starts children as they are needed, so that each starts up alone.
func (f *field) child(i int) (*child, error) {
	if i == len(f.children) {
		c, err := start(f.ctx, f.contestants[i/len(f.threads)], f.threads[i%len(f.threads)])
		if err != nil {
			return nil, err
		}
		f.children = append(f.children, c)
	}
	return f.children[i], nil
}

// race times one case on every child in turn, round after round, and checks that all count the
// same parameters.
func (f *field) race(name string, o options) (results, error) {
	runs := make([]result, len(f.contestants)*len(f.threads))
	for i := range runs {
		c, err := f.child(i)
		if err != nil {
			return nil, err
		}
		reply, err := c.ask(0, name)
		if err != nil {
			return nil, err
		}
		runs[i] = result{threads: c.threads, params: reply.Params, first: reply.Value, startup: time.Since(c.started)}
		if reply.Params != runs[0].params {
			return nil, fmt.Errorf("%s: %s has %d parameters and %s has %d", name, f.children[0].name, runs[0].params, c.name, reply.Params)
		}
	}
	times := make([][]float64, len(runs))
	for range o.rounds {
		for i, c := range f.children {
			reply, err := c.ask(o.seconds, name)
			if err != nil {
				return nil, err
			}
			times[i], runs[i].last = append(times[i], reply.Micros), reply.Value
		}
	}
	best := results{}
	for i, c := range f.children {
		runs[i].micros, runs[i].peakMiB = protocol.Median(times[i]), c.peakMiB()
		if other, ok := best[c.name]; !ok || runs[i].micros < other.micros {
			best[c.name] = runs[i]
		}
	}
	return best, nil
}

// relativeSpeed returns how many times as fast as the fastest peer a contestant is, or 0 without both.
func (rs results) relativeSpeed(name string) float64 {
	r, ok := rs[name]
	var fastest float64
	for peer, p := range rs {
		if peer != ours && (fastest == 0 || p.micros < fastest) {
			fastest = p.micros
		}
	}
	if !ok {
		return 0
	}
	return fastest / r.micros
}

func (rs results) speedup() float64 { return rs.relativeSpeed(ours) }

// agree checks that all contestants computed the same value, to a relative tolerance.
func (rs results) agree(name string, tolerance float64) error {
	for a, ra := range rs {
		for b, rb := range rs {
			if a < b && math.Abs(ra.last-rb.last) > tolerance*math.Abs(rb.last) {
				return fmt.Errorf("%s: %s has checksum %v and %s has %v", name, a, ra.last, b, rb.last)
			}
		}
	}
	return nil
}
