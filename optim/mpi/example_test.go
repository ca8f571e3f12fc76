//go:build mpi

package mpi_test

import (
	"fmt"
	"log"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/optim"
	"github.com/backtape/backtape/optim/mpi"
)

// Started by mpirun, this finds the mean of the ranks' numbers.
func Example() {
	err := mpi.Run(func(world *mpi.World) error {
		w := autodiff.NewParam(autodiff.Zeros(autodiff.Float64))
		model := []*autodiff.Param{w}
		opt, err := world.Wrap(optim.NewSGD(model, 0.5), model)
		if err != nil {
			return err
		}
		tape := autodiff.NewTape()
		tape.Param(w).AddConst(-float64(world.Rank())).Square().Backward()
		if err := opt.Step(tape); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(w.Array().At())
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
