package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/safetensors"
)

// docs/training.md describes the format.
const (
	formatName    = "backtape-training"
	formatVersion = "1"
)

type arrays = map[string]*autodiff.Array

// checkpoint is the content of a training checkpoint.
type checkpoint struct {
	position
	history                History
	model, best, optimizer arrays
}

func (c *checkpoint) sections() map[string]*arrays {
	return map[string]*arrays{"model": &c.model, "best": &c.best, "optimizer": &c.optimizer}
}

func (c *checkpoint) write(w io.Writer) error {
	position, err := json.Marshal(c.position)
	if err != nil {
		return err
	}
	var history []float64
	for _, e := range c.history {
		history = append(history, e.Loss, e.ValidationLoss, e.Accuracy)
	}
	file := &safetensors.File{
		Metadata: map[string]string{"format": formatName, "version": formatVersion, "position": string(position)},
		Tensors: map[string]safetensors.Tensor{
			"history":    {Array: autodiff.NewArray(history, len(c.history), 3)},
			"epoch_sums": {Array: autodiff.NewArray([]float64{c.LossSum, c.Examples})},
		},
	}
	for section, entries := range c.sections() {
		for name, a := range *entries {
			file.Tensors[section+"."+name] = safetensors.Tensor{Array: a}
		}
	}
	return safetensors.Write(w, file)
}

func parseCheckpoint(r io.Reader) (*checkpoint, error) {
	file, err := safetensors.Read(r)
	switch {
	case err != nil:
		return nil, err
	case file.Metadata["format"] != formatName:
		return nil, errors.New("it is not a training checkpoint; nn.Load reads a file of weights")
	case file.Metadata["version"] != formatVersion:
		return nil, fmt.Errorf("its format version is %q, and this program reads version %s", file.Metadata["version"], formatVersion)
	}
	c := new(checkpoint)
	if err := json.Unmarshal([]byte(file.Metadata["position"]), &c.position); err != nil {
		return nil, fmt.Errorf("its position: %w", err)
	}
	if c.Batch < 0 || c.Batch > c.Size.Steps {
		return nil, fmt.Errorf("it stands at batch %d of %d", c.Batch, c.Size.Steps)
	}
	if err := c.readRecord(file.Tensors["history"].Array, file.Tensors["epoch_sums"].Array); err != nil {
		return nil, err
	}
	delete(file.Tensors, "history")
	delete(file.Tensors, "epoch_sums")
	sections := c.sections()
	for key, tensor := range file.Tensors {
		section, name, _ := strings.Cut(key, ".")
		entries := sections[section]
		if entries == nil {
			return nil, fmt.Errorf("it has the unknown entry %q", key)
		} else if *entries == nil {
			*entries = arrays{}
		}
		(*entries)[name] = tensor.Array
	}
	return c, nil
}

func (c *checkpoint) readRecord(history, sums *autodiff.Array) error {
	if history == nil || len(history.Shape()) != 2 || history.Shape()[1] != 3 || sums == nil || !slices.Equal(sums.Shape(), []int{2}) {
		return errors.New("it needs a history of shape [epochs, 3] and epoch_sums of shape [2]")
	}
	c.LossSum, c.Examples = sums.At(0), sums.At(1)
	for row := range slices.Chunk(history.Float64s(), 3) {
		number := len(c.history) + 1
		c.history = append(c.history, Epoch{Number: number, Steps: number * c.Size.Steps, Loss: row[0], ValidationLoss: row[1], Accuracy: row[2]})
	}
	return nil
}
