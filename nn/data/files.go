package data

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/safetensors"
)

// A compressed file may unpack to the larger of these. Beyond that it is taken for a bomb.
const (
	unpackAllowance = 128 << 20
	maxUnpackRatio  = 100
)

// load reads the file at path, and names it in any error.
func load[T any](path string, read func(io.Reader) (T, error)) (value T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return value, err
	}
	defer func() { _ = file.Close() }()
	if value, err = read(file); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}

func checkUnpackedSize(unpacked uint64, packed int) error {
	if unpacked > max(unpackAllowance, maxUnpackRatio*uint64(packed)) {
		return fmt.Errorf("%d compressed bytes would unpack to %d, over the limit of %d MiB or %d times their size; "+
			"if you trust the file, store it uncompressed", packed, unpacked, unpackAllowance>>20, maxUnpackRatio)
	}
	return nil
}

// arrayHeader describes the elements that follow it in a file.
type arrayHeader struct {
	element safetensors.Type
	order   binary.ByteOrder
	shape   []int
}

// readBody reads the elements, which must be all that is left of r. Reaching the end also makes a
// decompressor verify its checksum.
func (h arrayHeader) readBody(r io.Reader, dtype autodiff.DType) (*autodiff.Array, error) {
	array, err := h.element.ReadArray(r, h.order, dtype, h.shape)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, fmt.Errorf("more data than the header's shape %v holds", h.shape))
	}
	return array, nil
}

// readHeaderBytes fills header, and reports a short file as truncated.
func readHeaderBytes(r io.Reader, header []byte) error {
	_, err := io.ReadFull(r, header)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("truncated header: %w", io.ErrUnexpectedEOF)
	}
	return err
}
