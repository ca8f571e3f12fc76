// Package safetensors reads and writes named arrays in the safetensors format, which PyTorch and
// most other frameworks share. To save or load a model, use nn.Save and nn.Load.
package safetensors

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/backtape/backtape/autodiff"
)

// File is the content of a safetensors file.
type File struct {
	Tensors  map[string]Tensor
	Metadata map[string]string
}

// Tensor is an array and the type that its elements have in the file.
type Tensor struct {
	// Array is float32 when read from F32, F16 or BF16, and float64 from every other type.
	Array *autodiff.Array
	// Type may be left empty for [Write], which then keeps the array's own precision.
	Type Type
}

// NewFile returns a File of arrays in their own precision. The metadata may be nil.
func NewFile(arrays map[string]*autodiff.Array, metadata map[string]string) *File {
	file := &File{Tensors: make(map[string]Tensor, len(arrays)), Metadata: metadata}
	for name, a := range arrays {
		file.Tensors[name] = Tensor{Array: a}
	}
	return file
}

// Arrays returns the tensors' arrays, by name.
func (f *File) Arrays() map[string]*autodiff.Array {
	arrays := make(map[string]*autodiff.Array, len(f.Tensors))
	for name, tensor := range f.Tensors {
		arrays[name] = tensor.Array
	}
	return arrays
}

// Read reads r to its end. Memory grows with the bytes that r really holds, whatever the header
// claims. The error for a truncated file wraps [io.ErrUnexpectedEOF].
func Read(r io.Reader) (*File, error) {
	file, err := read(r)
	if err != nil {
		return nil, fmt.Errorf("safetensors: %w", err)
	}
	return file, nil
}

func read(r io.Reader) (*File, error) {
	entries, metadata, err := readHeader(r)
	if err != nil {
		return nil, err
	}
	file := &File{Tensors: make(map[string]Tensor, len(entries)), Metadata: metadata}
	for _, e := range entries {
		array, err := e.Type.ReadArray(r, binary.LittleEndian, elements[e.Type].dtype, e.Shape)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", e.name, err)
		}
		file.Tensors[e.name] = Tensor{Array: array, Type: e.Type}
	}
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, errors.New("extra bytes follow the last tensor"))
	}
	return file, nil
}

// Write writes tensors of type F32, F64 and I64. Equal files give equal bytes. After an error w may
// hold part of a file.
func Write(w io.Writer, file *File) error {
	if err := write(w, file); err != nil {
		return fmt.Errorf("safetensors: %w", err)
	}
	return nil
}

func write(w io.Writer, file *File) error {
	for key, value := range file.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("metadata %q is not valid UTF-8", key)
		}
	}
	entries, err := layOut(file.Tensors)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(w, chunkSize)
	if err := writeHeader(buffer, entries, file.Metadata); err != nil {
		return err
	}
	for _, e := range entries {
		if err := e.Type.writeArray(buffer, file.Tensors[e.name].Array); err != nil {
			return fmt.Errorf("tensor %q: %w", e.name, err)
		}
	}
	return buffer.Flush()
}

// layOut orders tensors by name, wide elements first so that every tensor is aligned.
func layOut(tensors map[string]Tensor) ([]entry, error) {
	entries := make([]entry, 0, len(tensors))
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		array, stored := tensors[name].Array, tensors[name].Type
		switch {
		case !utf8.ValidString(name):
			return nil, fmt.Errorf("tensor name %q is not valid UTF-8", name)
		case name == metadataKey:
			return nil, fmt.Errorf("tensor name %q is reserved", name)
		case array == nil:
			return nil, fmt.Errorf("tensor %q has no array", name)
		case stored == "" && array.DType() == autodiff.Float32:
			stored = F32
		case stored == "":
			stored = F64
		case stored != F32 && stored != F64 && stored != I64:
			return nil, fmt.Errorf("tensor %q: cannot write type %s, only F32, F64 and I64", name, stored)
		}
		// A nil shape would be written as null.
		entries = append(entries, entry{name: name, Type: stored, Shape: append([]int{}, array.Shape()...)})
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return elements[b.Type].size - elements[a.Type].size })
	var offset int64
	for i, e := range entries {
		size, err := e.Type.ByteSize(e.Shape)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", e.name, err)
		}
		entries[i].Offsets = []int64{offset, offset + size}
		offset += size
	}
	return entries, nil
}
