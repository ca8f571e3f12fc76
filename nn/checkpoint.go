package nn

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"

	"github.com/backtape/backtape/internal/atomicfile"
	"github.com/backtape/backtape/nn/safetensors"
)

// Save writes a model's [State] as a safetensors file that PyTorch can load. A
// crash or an error leaves the old file whole. It takes Metadata.
func Save(path string, model any, options ...Option) error {
	if err := atomicfile.Write(path, func(w io.Writer) error { return SaveTo(w, model, options...) }); err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	return nil
}

// SaveTo is Save to a writer. A model without Params is an error.
func SaveTo(w io.Writer, model any, options ...Option) error {
	c := config{}.with("Save", options, "Metadata")
	entries, err := keyedEntries(model)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return errors.New("the model has no Params")
	}
	file := safetensors.NewFile(stateOf(entries), map[string]string{"format": "pt"})
	maps.Copy(file.Metadata, c.metadata)
	for _, e := range entries {
		if e.integer {
			file.Tensors[e.key] = safetensors.Tensor{Array: file.Tensors[e.key].Array, Type: safetensors.I64}
		}
	}
	return safetensors.Write(w, file)
}

// Load reads a safetensors file into a model, by the rules and with the options of
// [SetState]: after an error the model is unchanged.
func Load(path string, model any, options ...Option) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if err := LoadFrom(f, model, options...); err != nil {
		return fmt.Errorf("loading %s: %w", path, err)
	}
	return nil
}

// LoadFrom is Load from a reader, such as an embedded file.
func LoadFrom(r io.Reader, model any, options ...Option) error {
	file, err := safetensors.Read(r)
	if err != nil {
		return err
	}
	return SetState(model, file.Arrays(), options...)
}
