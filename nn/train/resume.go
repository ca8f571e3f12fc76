package train

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/atomicfile"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/optim"
)

// LoadModel sets a model to the weights in a training checkpoint: those of the best epoch if the
// run had Patience, and otherwise the latest. It changes nothing if they do not fit.
func LoadModel(path string, model any) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("train: %w", err)
	}
	defer func() { _ = file.Close() }() // it was only read
	c, err := parseCheckpoint(file)
	if err == nil {
		if c.best != nil {
			c.model = c.best
		}
		err = nn.SetState(model, c.model)
	}
	if err != nil {
		return fmt.Errorf("train: cannot load %s: %w", path, err)
	}
	return nil
}

// begin settles the seed, and resumes if there is a checkpoint. Rank 0 decides both.
func (r *run) begin() error {
	if err := r.agreeOnStart(); err != nil || r.Checkpoint == "" {
		return err
	}
	var content []byte
	var err error
	if r.team.Rank() == 0 {
		if content, err = readIfPresent(r.Checkpoint); err != nil {
			return fmt.Errorf("train: cannot resume from, or save, the checkpoint %s: %w", r.Checkpoint, err)
		}
	}
	if content, err = r.team.Broadcast(content); err != nil || len(content) == 0 {
		return err
	}
	if err := r.resume(content); err != nil {
		return fmt.Errorf("train: cannot resume from %s: %w", r.Checkpoint, err)
	}
	return nil
}

func (r *run) agreeOnStart() error {
	message, err := json.Marshal(position{Seed: cmp.Or(r.Config.Seed, rand.Uint64()), Size: r.Size})
	if err != nil {
		return err
	}
	if message, err = r.team.Broadcast(message); err != nil {
		return err
	}
	own := r.Size
	if err := json.Unmarshal(message, &r.position); err != nil {
		return err
	}
	if own != r.Size {
		return fmt.Errorf("train: rank %d has training data of %+v, and rank 0 of %+v; give every rank all of it", r.team.Rank(), own, r.Size)
	}
	return nil
}

// readIfPresent also tries writing, so that a run does not learn after an epoch that it cannot save.
func readIfPresent(path string) ([]byte, error) {
	onlyTrying := errors.New("only trying")
	if err := atomicfile.Write(path, func(io.Writer) error { return onlyTrying }); !errors.Is(err, onlyTrying) {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()                           // it was only read
	if info, err := file.Stat(); err == nil && info.Size() == 0 { // it only reserves the name
		return nil, nil
	}
	// Parsing as it goes refuses a huge wrong file at its header.
	var content bytes.Buffer
	_, err = parseCheckpoint(io.TeeReader(file, &content))
	return content.Bytes(), err
}

// resume restores a checkpoint, or changes nothing.
func (r *run) resume(content []byte) error {
	c, err := parseCheckpoint(bytes.NewReader(content))
	if err != nil {
		return err
	}
	switch {
	case c.Size != r.Size:
		return fmt.Errorf("it was trained on data of %+v, and this run has %+v", c.Size, r.Size)
	case r.Config.Seed != 0 && r.Config.Seed != c.Seed:
		return fmt.Errorf("its seed is %d, and this run's %d", c.Seed, r.Config.Seed)
	case r.Patience > 0 && c.best == nil && c.history.Best().Number > 0:
		return errors.New("it was trained without Patience, so it lacks the best epoch's weights")
	case c.best != nil && !sameLayout(c.best, c.model):
		return errors.New("its best and latest weights are of different models")
	}
	optimizer := r.team.Unwrap().(optim.Stateful)
	before, err := nn.State(r.Model)
	if err != nil {
		return err
	}
	// The model goes first because its messages name the layer that differs.
	if err := nn.SetState(r.Model, c.model); err != nil {
		return err
	}
	if err := optimizer.SetState(c.optimizer); err != nil {
		return errors.Join(err, nn.SetState(r.Model, before))
	}
	if r.position, r.history = c.position, c.history; r.Patience > 0 {
		r.best = c.best
	}
	return nil
}

func sameLayout(a, b arrays) bool {
	return maps.EqualFunc(a, b, func(x, y *autodiff.Array) bool { return slices.Equal(x.Shape(), y.Shape()) })
}

func (r *run) save() (err error) {
	if r.Checkpoint == "" || r.team.Rank() != 0 {
		return nil
	}
	c := checkpoint{position: r.position, history: r.history, best: r.best, optimizer: r.team.Unwrap().(optim.Stateful).State()}
	if c.model, err = nn.State(r.Model); err == nil {
		err = atomicfile.Write(r.Checkpoint, c.write)
	}
	if err != nil {
		return fmt.Errorf("train: saving the checkpoint: %w", err)
	}
	return nil
}
