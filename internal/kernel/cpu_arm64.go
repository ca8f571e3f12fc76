//go:build !purego

package kernel

// Every arm64 processor that Go supports has NEON.
func accelerated() [][2]*Set { return [][2]*Set{{&neonF32, &neonF64}} }
