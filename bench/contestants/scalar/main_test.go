package main

import "testing"

func BenchmarkGradient(b *testing.B) {
	for _, name := range []string{"rosenbrock", "logistic-loop", "logistic-dot", "lotka-volterra", "sine-chain"} {
		b.Run(name, func(b *testing.B) {
			task := build([]string{name})
			b.ReportAllocs()
			for b.Loop() {
				task.Step()
			}
		})
	}
}
