// Package mpi trains one model on several processes, or machines, through an MPI library. Each rank
// works on its part of every batch, and all apply the same gradients. It needs cgo and the build tag mpi:
//
//	go build -tags mpi .
//	mpirun -n 4 --bind-to none ./program
//
// A program does its work inside Run, and wraps its optimizer:
//
//	err := mpi.Run(func(world *mpi.World) error {
//		opt, err := world.Wrap(optim.NewAdam(nn.Params(model), 1e-3), model)
//		if err != nil {
//			return err
//		}
//		_, err = train.Fit(ctx, train.Config{Model: model, Optimizer: opt, ...})
//		return err
//	})
//
// A loop of your own takes its batches from World.Batches, and calls opt.Step as usual.
//
// The library is found by pkg-config, under the name mpi-c. To use a compiler wrapper
// instead, build with CC=mpicc and the tags mpi,mpicc.
package mpi
