//go:build mpi

package docs_test

func init() { buildTags = "mpi" }
