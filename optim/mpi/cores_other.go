//go:build mpi && !linux

package mpi

func allowedCores() []int { return allCores() }
