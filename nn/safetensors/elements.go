package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

// Type is the type of the elements stored in a file.
type Type string

// The element types, under the format's names.
const (
	F64  Type = "F64"
	F32  Type = "F32"
	F16  Type = "F16"
	BF16 Type = "BF16"
	I64  Type = "I64"
	I32  Type = "I32"
	I16  Type = "I16"
	I8   Type = "I8"
	U64  Type = "U64"
	U32  Type = "U32"
	U16  Type = "U16"
	U8   Type = "U8"
	Bool Type = "BOOL"
)

var elements = map[Type]struct {
	size  int
	dtype autodiff.DType // what Read converts to
}{
	F64: {8, autodiff.Float64}, F32: {4, autodiff.Float32}, F16: {2, autodiff.Float32}, BF16: {2, autodiff.Float32},
	I64: {8, autodiff.Float64}, I32: {4, autodiff.Float64}, I16: {2, autodiff.Float64}, I8: {1, autodiff.Float64},
	U64: {8, autodiff.Float64}, U32: {4, autodiff.Float64}, U16: {2, autodiff.Float64}, U8: {1, autodiff.Float64},
	Bool: {1, autodiff.Float64},
}

const chunkSize = 64 << 10 // bytes converted at a time, small enough to stay in cache

var le = binary.LittleEndian

// ByteSize returns the stored size of an array, or an error if the type is unknown or no
// autodiff.Array can have the shape.
func (t Type) ByteSize(shape []int) (int64, error) {
	element, ok := elements[t]
	if !ok {
		return 0, fmt.Errorf("unsupported element type %.40q", t)
	}
	if len(shape) > autodiff.MaxRank {
		return 0, fmt.Errorf("%d axes are over the limit of %d", len(shape), autodiff.MaxRank)
	}
	checked, err := backend.CheckShape(shape...)
	if err != nil {
		return 0, fmt.Errorf("shape %v is negative or too large", shape)
	}
	return int64(checked.Size()) * int64(element.size), nil
}

// ReadArray reads bare row-major elements, as they follow the header in this and many other formats.
// It allocates the array only once r is known to hold them all. Values are rounded to Float32 on
// request, but a 64-bit integer that Float64 cannot hold exactly is an error.
func (t Type) ReadArray(r io.Reader, order binary.ByteOrder, dtype autodiff.DType, shape []int) (*autodiff.Array, error) {
	size, err := t.ByteSize(shape)
	if err != nil {
		return nil, err
	}
	if r, err = secure(r, size); err != nil {
		return nil, err
	}
	if dtype == autodiff.Float32 {
		return readArray[float32](r, t, order, int(size), shape)
	}
	return readArray[float64](r, t, order, int(size), shape)
}

// secure returns a reader that is known to hold the next size bytes of r. If r cannot tell its
// length, that takes reading them.
func secure(r io.Reader, size int64) (io.Reader, error) {
	if seeker, ok := r.(io.Seeker); ok && size > chunkSize {
		here, hereErr := seeker.Seek(0, io.SeekCurrent)
		if end, endErr := seeker.Seek(0, io.SeekEnd); hereErr == nil && endErr == nil { // A pipe fails.
			if end-here < size {
				return nil, shortRead(io.EOF, end-here, size)
			}
			_, err := seeker.Seek(here, io.SeekStart)
			return r, err
		}
	}
	var chunks []io.Reader
	for have := int64(0); have < size; {
		chunk := make([]byte, min(size-have, chunkSize))
		n, err := io.ReadFull(r, chunk)
		if have += int64(n); err != nil {
			return nil, shortRead(err, have, size)
		}
		chunks = append(chunks, bytes.NewReader(chunk))
	}
	return io.MultiReader(chunks...), nil
}

func shortRead(err error, have, want int64) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("truncated after %d of %d bytes: %w", have, want, io.ErrUnexpectedEOF)
	}
	return err
}

func readArray[T float32 | float64](r io.Reader, t Type, order binary.ByteOrder, size int, shape []int) (*autodiff.Array, error) {
	width := elements[t].size
	values := make([]T, size/width)
	_, exact := any(values).([]float64)
	buffer := make([]byte, min(size, chunkSize))
	for done := 0; done < size; done += chunkSize {
		raw := buffer[:min(size-done, chunkSize)]
		if n, err := io.ReadFull(r, raw); err != nil {
			return nil, shortRead(err, int64(done+n), int64(size))
		}
		if order == binary.BigEndian && width > 1 {
			for element := range slices.Chunk(raw, width) {
				slices.Reverse(element)
			}
		}
		if exact && (t == I64 || t == U64) {
			if err := checkExact(raw, t == I64); err != nil {
				return nil, err
			}
		}
		decode(values[done/width:][:len(raw)/width], raw, t)
	}
	return autodiff.NewArray(values).Reshape(shape...), nil
}

func checkExact(raw []byte, signed bool) error {
	for element := range slices.Chunk(raw, 8) {
		magnitude, sign := le.Uint64(element), ""
		if signed && int64(magnitude) < 0 {
			magnitude, sign = -magnitude, "-"
		}
		if bits.Len64(magnitude)-bits.TrailingZeros64(magnitude) > 53 {
			return fmt.Errorf("integer %s%d has no exact float64 value", sign, magnitude)
		}
	}
	return nil
}

func decode[T float32 | float64](dst []T, raw []byte, t Type) {
	switch t {
	case F64:
		fill(dst, func(i int) T { return T(math.Float64frombits(le.Uint64(raw[8*i:]))) })
	case F32:
		fill(dst, func(i int) T { return T(math.Float32frombits(le.Uint32(raw[4*i:]))) })
	case F16:
		fill(dst, func(i int) T { return T(fromHalf(le.Uint16(raw[2*i:]))) })
	case BF16:
		fill(dst, func(i int) T { return T(math.Float32frombits(uint32(le.Uint16(raw[2*i:])) << 16)) })
	case I64:
		fill(dst, func(i int) T { return T(int64(le.Uint64(raw[8*i:]))) })
	case I32:
		fill(dst, func(i int) T { return T(int32(le.Uint32(raw[4*i:]))) })
	case I16:
		fill(dst, func(i int) T { return T(int16(le.Uint16(raw[2*i:]))) })
	case I8:
		fill(dst, func(i int) T { return T(int8(raw[i])) })
	case U64:
		fill(dst, func(i int) T { return T(le.Uint64(raw[8*i:])) })
	case U32:
		fill(dst, func(i int) T { return T(le.Uint32(raw[4*i:])) })
	case U16:
		fill(dst, func(i int) T { return T(le.Uint16(raw[2*i:])) })
	case U8:
		fill(dst, func(i int) T { return T(raw[i]) })
	case Bool:
		fill(dst, func(i int) T { return T(min(raw[i], 1)) })
	}
}

func fill[T any](dst []T, at func(int) T) {
	for i := range dst {
		dst[i] = at(i)
	}
}

// fromHalf widens an IEEE 754 binary16 value.
func fromHalf(half uint16) float32 {
	sign, magnitude := uint32(half&0x8000)<<16, uint32(half&0x7fff)
	switch {
	case magnitude >= 0x7c00: // infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | magnitude<<13)
	case magnitude < 0x400: // zero or subnormal
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + (127-15)<<23))
}

// writeArray writes a as F32, F64 or I64.
func (t Type) writeArray(w io.Writer, a *autodiff.Array) error {
	if t == F32 {
		return writeChunks(w, a.Float32s())
	}
	values := a.Float64s()
	if t == F64 {
		return writeChunks(w, values)
	}
	integers := make([]int64, len(values))
	for i, v := range values {
		if v != math.Trunc(v) || v < -0x1p63 || v >= 0x1p63 {
			return fmt.Errorf("%v is not a 64-bit integer", v)
		}
		integers[i] = int64(v)
	}
	return writeChunks(w, integers)
}

func writeChunks[T float32 | float64 | int64](w io.Writer, values []T) (err error) {
	var raw []byte
	for chunk := range slices.Chunk(values, chunkSize/4) {
		if raw, err = binary.Append(raw[:0], le, chunk); err != nil {
			return err
		}
		if _, err = w.Write(raw); err != nil {
			return err
		}
	}
	return nil
}
