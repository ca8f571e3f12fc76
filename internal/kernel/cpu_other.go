//go:build purego || !(amd64 || arm64)

package kernel

func accelerated() [][2]*Set { return nil }
