// Package train is an optional training loop: epochs, validation, early stopping, progress, and
// checkpoints that resume to the same bits.
//
//	history, err := train.Fit(ctx, train.Config{
//		Model:      model,
//		Objective:  train.Classify(model),
//		Optimizer:  optim.NewAdam(nn.Params(model), 1e-3),
//		Train:      train.Examples{Data: training, BatchSize: 64},
//		Validation: train.Examples{Data: validation, BatchSize: 500},
//		Epochs:     10,
//		Progress:   os.Stderr,
//	})
//
// Package train/curves plots the history.
package train

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

// Config describes a run. The first five fields are required.
type Config struct {
	// Model is what checkpoints and early stopping save: anything that nn.Save takes.
	Model     any
	Objective Objective
	// Optimizer holds the schedule and the clipping too. It may be [Distributed].
	Optimizer optim.Optimizer
	Train     Source
	Epochs    int

	// Validation is evaluated after each epoch. A Plateau schedule follows its loss, or without it the training loss.
	Validation Source
	// Patience, if positive, ends training after that many epochs in a row with no new lowest
	// validation loss. Fit then leaves the model as it was at the best epoch, even if it ran them all.
	Patience int
	// Seed fixes the order of examples and the tape's random numbers. With 0, Fit picks one.
	Seed uint64

	// Checkpoint is a file that Fit resumes from if it exists, and saves after each epoch and when cancelled.
	Checkpoint string
	// CheckpointEvery, if positive, also saves after every so many steps.
	CheckpointEvery int

	// Progress gets a line for each epoch and, if it is a terminal, a bar. Nil is silent.
	Progress io.Writer
	// OnEpoch is called after each epoch has been saved, on every rank. An error ends training.
	OnEpoch func(Epoch) error
}

// Fit trains a model. It returns the epochs that finished, with an error too. When ctx ends, Fit saves
// the checkpoint and returns an error that wraps ctx.Err(). A step that the optimizer refuses ends
// training with the model as it was before that step. Misuse that would panic is returned as an error.
func Fit(ctx context.Context, config Config) (History, error) {
	r := &run{Config: config, team: alone{config.Optimizer}, tape: autodiff.NewTape()}
	if team, ok := config.Optimizer.(Distributed); ok {
		r.team = team
	}
	var err error
	misuse := autodiff.Try(func() { err = r.fit(ctx) })
	return r.history, errors.Join(err, misuse)
}

// run is one call of Fit.
type run struct {
	Config
	team     Distributed
	tape     *autodiff.Tape
	progress *progress
	sums     [2]float64 // a step's loss and examples; a field, so that Sum does not allocate

	position
	history History
	best    arrays // the model at history.Best(), if there is Patience
}

// position is where a run stands between two steps. Every random number follows from it.
type position struct {
	Seed uint64 `json:"seed,string"`
	Size Size   `json:"size"`
	// Batch counts the steps taken in the unfinished epoch, over which the others are sums.
	Batch    int     `json:"batch"`
	LossSum  float64 `json:"-"`
	Examples float64 `json:"-"`
}

func (r *run) steps() int64 { return int64(len(r.history))*int64(r.Size.Steps) + int64(r.Batch) }

func (r *run) fit(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	if err := r.begin(); err != nil {
		return err
	}
	if r.team.Rank() != 0 {
		r.Progress = nil
	}
	r.progress = newProgress(r.Progress, r.steps(), int64(r.Epochs)*int64(r.Size.Steps))
	defer r.progress.close()
	if r.steps() > 0 {
		r.progress.line("resuming from %s after step %d", r.Checkpoint, r.steps())
	}
	for len(r.history) < r.Epochs && !r.outOfPatience() {
		err := r.epoch(ctx)
		if errors.As(err, new(interruption)) {
			return errors.Join(err, r.save())
		} else if err != nil {
			return err
		}
	}
	if r.best == nil {
		return nil
	}
	r.progress.line("keeping epoch %d, which had the lowest validation loss", r.history.Best().Number)
	return nn.SetState(r.Model, r.best)
}

func (r *run) outOfPatience() bool {
	return r.Patience > 0 && len(r.history)-r.history.Best().Number >= r.Patience
}

func (r *run) check() (err error) {
	_, stateful := r.team.Unwrap().(optim.Stateful)
	switch {
	case r.Model == nil || r.Objective == nil || r.Optimizer == nil || r.Train == nil:
		return errors.New("train: the Config needs a Model, an Objective, an Optimizer and Train")
	case r.Epochs < 1:
		return fmt.Errorf("train: Epochs is %d, and must be positive", r.Epochs)
	case r.Patience < 0 || r.CheckpointEvery < 0:
		return errors.New("train: Patience and CheckpointEvery cannot be negative")
	case r.Patience > 0 && r.Validation == nil:
		return errors.New("train: Patience needs Validation")
	case r.CheckpointEvery > 0 && r.Checkpoint == "":
		return errors.New("train: CheckpointEvery needs a Checkpoint file")
	case r.Checkpoint != "" && !stateful:
		return fmt.Errorf("train: a Checkpoint needs an optim.Stateful, which %T is not", r.team.Unwrap())
	}
	if err := r.checkModel(); err != nil {
		return err
	}
	if r.Validation != nil {
		if _, err := sizeOf("Validation", r.Validation); err != nil {
			return err
		}
	}
	r.Size, err = sizeOf("Train", r.Train)
	return err
}

// checkModel refuses a Model that would leave trained Params out of the checkpoint or the best epoch.
func (r *run) checkModel() error {
	optimizer, ok := r.team.Unwrap().(interface{ Params() []*autodiff.Param })
	if !ok || r.Checkpoint == "" && r.Patience == 0 {
		return nil
	}
	held := map[*autodiff.Param]bool{}
	for _, p := range nn.Params(r.Model) {
		held[p] = true
	}
	for i, p := range optimizer.Params() {
		if !held[p] && !p.IsStatistic() {
			return fmt.Errorf("train: the Optimizer's Param %d, of shape %v, is not in the Model, so it would not be saved", i, p.Shape())
		}
	}
	return nil
}

func sizeOf(name string, source Source) (Size, error) {
	size, err := source.Size()
	if err != nil {
		return size, fmt.Errorf("train: %s: %w", name, err)
	} else if size.Steps < 1 {
		return size, fmt.Errorf("train: %s: %d examples make no batch of %d", name, size.Items, size.BatchSize)
	}
	return size, nil
}

func (r *run) epoch(ctx context.Context) error {
	deal := Deal{Training: true, Seed: r.position.Seed, Epoch: len(r.history), First: r.Batch, Rank: r.team.Rank(), Ranks: r.team.Ranks()}
	for b := range r.Train.Batches(deal) {
		if err := cancelled(ctx, r.team); err != nil {
			return err
		}
		if err := r.step(b); err != nil {
			return err
		}
	}
	if r.Batch != r.Size.Steps {
		return fmt.Errorf("train: Train dealt %d batches in an epoch, and its Size says %d", r.Batch, r.Size.Steps)
	}
	return r.finishEpoch(ctx)
}

func (r *run) step(b Batch) error {
	r.tape.Reset()
	r.tape.SetRandomState(autodiff.RandomState{Seed: derive(^r.position.Seed, uint64(r.steps()), uint64(r.team.Rank()))})
	r.sums = [2]float64{0, float64(b.Examples)}
	if b.Examples > 0 {
		if err := autodiff.Try(func() {
			loss, _ := r.Objective(r.tape, b)
			loss.Backward()
			r.sums[0] = loss.Item() * float64(b.Examples)
		}); err != nil {
			return r.explain(b, err)
		}
	}
	if err := r.team.StepWeighted(r.tape, b.Examples); err != nil {
		return r.explain(b, err)
	}
	if err := r.team.Sum(r.sums[:]); err != nil {
		return err
	}
	r.Batch, r.LossSum, r.Examples = r.Batch+1, r.LossSum+r.sums[0], r.Examples+r.sums[1]
	if r.progress.due.Load() {
		r.progress.show(r.steps(), r.LossSum/r.Examples)
	}
	if r.CheckpointEvery > 0 && r.steps()%int64(r.CheckpointEvery) == 0 && r.Batch < r.Size.Steps {
		return r.save()
	}
	return nil
}

// explain says which step failed and, for the usual causes, what to do.
func (r *run) explain(b Batch, err error) error {
	var advice string
	if misuse, ok := errors.AsType[*autodiff.Error](err); ok && misuse.Op == "BatchNorm" && b.Examples == 1 && r.Batch > 0 {
		advice = "; Examples.DropLast leaves out a last batch of one"
	} else if errors.Is(err, autodiff.ErrNotFinite) {
		advice = "; if the loss was growing, lower the rate or standardise the data"
	}
	return fmt.Errorf("train: step %d, in epoch %d: %w%s", r.steps()+1, len(r.history)+1, err, advice)
}

func (r *run) finishEpoch(ctx context.Context) (err error) {
	e := Epoch{Number: len(r.history) + 1, Steps: int(r.steps()), Loss: r.LossSum / r.Examples, ValidationLoss: math.NaN(), Accuracy: math.NaN()}
	watched := e.Loss
	if r.Validation != nil {
		m, err := EvaluateTogether(ctx, r.team, r.Objective, r.Validation)
		if err != nil {
			return err
		}
		e.ValidationLoss, e.Accuracy, watched = m.Loss, m.Accuracy, m.Loss
	}
	if observer, ok := r.team.Unwrap().(interface{ Observe(loss float64) }); ok {
		observer.Observe(watched)
	}
	r.history, r.Batch, r.LossSum, r.Examples = append(r.history, e), 0, 0, 0
	if r.Patience > 0 && r.history.Best().Number == e.Number {
		if r.best, err = nn.State(r.Model); err != nil {
			return err
		}
	}
	if err := r.save(); err != nil {
		return err
	}
	r.progress.line("epoch %d/%d  %v", e.Number, r.Epochs, e)
	if r.OnEpoch != nil {
		return r.OnEpoch(e)
	}
	return nil
}
