package main

import (
	"flag"
	"strings"
	"testing"
)

var profiled = flag.String("case", "Conv2D f32 backward 8x32x28x28 32 3 1 1 1 1", "the case that BenchmarkCase runs")

func BenchmarkCase(b *testing.B) {
	task := build(strings.Fields(*profiled))
	for b.Loop() {
		task.Step()
	}
}
