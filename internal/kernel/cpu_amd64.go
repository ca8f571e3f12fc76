//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

func accelerated() (sets [][2]*Set) {
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasBMI2 {
		sets = append(sets, [2]*Set{&avx512F32, &avx512F64})
	}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		sets = append(sets, [2]*Set{&avx2F32, &avx2F64})
	}
	return sets
}
