package data

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"codeberg.org/sbinet/npyio/npy"
	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/safetensors"
)

var numpyElements = map[string]safetensors.Type{
	"f8": safetensors.F64, "f4": safetensors.F32, "f2": safetensors.F16, "b1": safetensors.Bool,
	"i8": safetensors.I64, "i4": safetensors.I32, "i2": safetensors.I16, "i1": safetensors.I8,
	"u8": safetensors.U64, "u4": safetensors.U32, "u2": safetensors.U16, "u1": safetensors.U8,
}

// LoadNPY is [ReadNPY] on a file.
func LoadNPY(path string, dtype autodiff.DType) (*autodiff.Array, error) {
	return load(path, func(r io.Reader) (*autodiff.Array, error) { return ReadNPY(r, dtype) })
}

// ReadNPY reads an array of floats, integers or booleans as numpy.save writes it, in either byte
// order and in C or Fortran order.
func ReadNPY(r io.Reader, dtype autodiff.DType) (*autodiff.Array, error) {
	parsed, err := readNPYHeader(r)
	if err != nil {
		return nil, err
	}
	description := strings.Trim(parsed.Descr.Type, "'")
	element, known := numpyElements[strings.TrimLeft(description, "<>|")]
	if !known {
		return nil, fmt.Errorf("element type %.60q is not a float, an integer or a boolean; convert the array with astype", description)
	}
	header := arrayHeader{element, binary.LittleEndian, parsed.Descr.Shape}
	if description[0] == '>' {
		header.order = binary.BigEndian
	}
	// The elements are decoded here because npyio allocates what the header claims, and pads a truncated file with zeros.
	array, err := header.readBody(r, dtype)
	switch {
	case err != nil || !parsed.Descr.Fortran || len(header.shape) < 2:
		return array, err
	case dtype == autodiff.Float32:
		return fromColumnMajor(array.Float32s(), header.shape), nil
	}
	return fromColumnMajor(array.Float64s(), header.shape), nil
}

// readNPYHeader shields npyio, which trusts the header's length and panics on malformed text.
func readNPYHeader(r io.Reader) (header npy.Header, err error) {
	start := make([]byte, 12) // magic, version, and a length of two or four bytes
	if err := readHeaderBytes(r, start); err != nil {
		return header, err
	}
	if !bytes.HasPrefix(start, npy.Magic[:]) {
		return header, fmt.Errorf("not a .npy file: it starts with %q", start)
	}
	if start[6] > 1 && binary.LittleEndian.Uint32(start[8:]) > math.MaxUint16 {
		return header, errors.New(".npy header is over the limit of 64 KiB")
	}
	if start[6] == 3 {
		start[6] = 2 // They differ only in the encoding of field names, which numbers do not have.
	}
	defer func() {
		if recover() != nil {
			err = errors.New("malformed or truncated .npy header")
		}
	}()
	reader, err := npy.NewReader(io.MultiReader(bytes.NewReader(start), r))
	if err != nil {
		return header, fmt.Errorf("malformed or truncated .npy header: %w", err)
	}
	return reader.Header, nil
}

func fromColumnMajor[T float](values []T, shape []int) *autodiff.Array {
	rowMajor := make([]T, 0, len(values))
	var walk func(axis, offset, stride int)
	walk = func(axis, offset, stride int) {
		if axis == len(shape) {
			rowMajor = append(rowMajor, values[offset])
			return
		}
		for i := range shape[axis] {
			walk(axis+1, offset+i*stride, stride*shape[axis])
		}
	}
	if len(values) > 0 {
		walk(0, 0, 1)
	}
	return autodiff.NewArray(rowMajor, shape...)
}

// LoadNPZ is [ReadNPZ] on a file.
func LoadNPZ(path string, dtype autodiff.DType, names ...string) (map[string]*autodiff.Array, error) {
	return load(path, func(r io.Reader) (map[string]*autodiff.Array, error) { return ReadNPZ(r, dtype, names...) })
}

// ReadNPZ reads arrays as numpy.savez and numpy.savez_compressed write them: those that are named,
// or else all.
func ReadNPZ(r io.Reader, dtype autodiff.DType, names ...string) (map[string]*autodiff.Array, error) {
	packed, err := whole(r)
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(packed, packed.Size())
	if err != nil {
		return nil, fmt.Errorf("not a .npz file, or truncated: %w", err)
	}
	members, present := map[string]*zip.File{}, []string{}
	for _, member := range archive.File {
		name := strings.TrimSuffix(member.Name, ".npy")
		if members[name] != nil {
			return nil, fmt.Errorf("two arrays are named %q", name)
		}
		members[name], present = member, append(present, name)
	}
	if len(names) == 0 {
		names = present
	}
	var unpacked uint64 // archive/zip holds each member to its declared size.
	for _, name := range names {
		if members[name] == nil {
			return nil, fmt.Errorf("no array %q among %s", name, listNames(present))
		}
		unpacked += min(members[name].UncompressedSize64, math.MaxInt64)
		if err := checkUnpackedSize(unpacked, packed.Size()); err != nil {
			return nil, err
		}
	}
	arrays := map[string]*autodiff.Array{}
	for _, name := range names {
		if arrays[name], err = readNPZMember(members[name], dtype); err != nil {
			return nil, fmt.Errorf("array %q: %w", name, err)
		}
	}
	return arrays, nil
}

func readNPZMember(member *zip.File, dtype autodiff.DType) (*autodiff.Array, error) {
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	return ReadNPY(r, dtype)
}

// listNames quotes names for a one-line message.
func listNames(names []string) string {
	const shown = 20
	if len(names) > shown {
		return fmt.Sprintf("%.40q and %d more", names[:shown], len(names)-shown)
	}
	return fmt.Sprintf("%.40q", names)
}
