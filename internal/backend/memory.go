package backend

import (
	"math/bits"
	"unsafe"
)

const cacheLine = 64

// aligned returns zeroed memory that starts on a cache line.
func aligned(bytes int) unsafe.Pointer {
	p := unsafe.Pointer(unsafe.SliceData(make([]byte, bytes+cacheLine)))
	adviseHuge(p, bytes)
	return unsafe.Add(p, -uintptr(p)&(cacheLine-1))
}

// Allocate returns zeroed row-major storage that belongs to no Engine.
func Allocate(d DType, shape Shape) View {
	v := View{Shape: shape, DType: d, data: aligned(shape.Size() * d.size())}
	v.pack(&rowMajor)
	return v
}

// AllocateLike is Allocate with the strides of a view from Allocate or AllocateByColumn.
func AllocateLike(like *View) View {
	v, extent := *like, 1
	for axis, n := range v.Dims() {
		extent = max(extent, n*v.strides[axis])
	}
	v.data, v.block = aligned(extent*v.DType.size()), nil
	return v
}

// AllocateByColumn is Allocate for a matrix W that is used as x·Wᵀ. Its columns
// are consecutive and start an odd number of cache lines apart, so that the
// tiles read them in place and they spread over all the sets of a cache.
func AllocateByColumn(d DType, shape Shape) View {
	stride := shape.dims[0]
	if perLine := cacheLine / d.size(); stride > perLine/2 {
		stride = ceilDiv(stride, perLine)
		if stride >= 4 {
			stride |= 1
		}
		stride *= perLine
	}
	return AllocateLike(&View{Shape: shape, DType: d, strides: [MaxRank]int{1, max(stride, 1)}})
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// block is storage that returns to its pool when the last view of it is released.
type block struct {
	data  unsafe.Pointer
	pool  *pool
	next  *block
	refs  int
	class int
	used  bool // since the last trim
}

// pool keeps free blocks by size class, last in first out, so that the block
// handed out is the one most likely to be in cache.
type pool struct {
	free   [4 * 44]*block // four classes to a doubling, with room to spare past maxBytes
	rounds int
}

// sizeClass rounds bytes up to one of four sizes in each doubling.
func sizeClass(bytes int) (class, rounded int) {
	lines := max(bytes-1, 0) / cacheLine
	shift := max(bits.Len(uint(lines))-3, 0)
	steps := lines >> shift
	return 4*shift + steps, (steps + 1) << shift * cacheLine
}

func (p *pool) take(bytes int) *block {
	class, rounded := sizeClass(bytes)
	b := p.free[class]
	if b == nil {
		b = &block{data: aligned(rounded), pool: p, class: class}
	}
	p.free[class], b.next, b.refs, b.used = b.next, nil, 1, true
	return b
}

func (b *block) release() {
	if b == nil {
		return
	}
	if b.refs--; b.refs == 0 {
		b.next, b.pool.free[b.class] = b.pool.free[b.class], b
	}
}

// trimEvery is the number of rounds that a block may go unused before it is dropped.
const trimEvery = 32

func (p *pool) endRound() {
	if p.rounds++; p.rounds%trimEvery != 0 {
		return
	}
	for class := range p.free {
		for link := &p.free[class]; *link != nil; {
			if b := *link; b.used {
				b.used, link = false, &b.next
			} else {
				*link = b.next
			}
		}
	}
}

// Retain adds a reference to v's storage, if that is an Engine's, and returns v.
func (v *View) Retain() *View {
	if v.block != nil {
		v.block.refs++
	}
	return v
}

// Release drops the reference that came with v or from Retain. A second Release does nothing.
func (v *View) Release() {
	v.block.release()
	v.block = nil
}

// Pooled reports whether v's storage is an Engine's, and so cannot change while v holds it.
func (v *View) Pooled() bool { return v.block != nil }

// owned reports whether v may be overwritten: nothing else sees its storage.
func (v *View) owned() bool { return v.block != nil && v.block.refs == 1 && v.isDense() }

func (e *Engine) newIn(d DType, shape *Shape, o *order) (v View) {
	v.Shape, v.DType = *shape, d
	v.pack(o)
	v.block = e.pool.take(shape.Size() * d.size())
	v.data = v.block.data
	return v
}

// New returns row-major storage with arbitrary contents. The caller releases
// it, as it does every View that an Engine's method returns.
func (e *Engine) New(d DType, shape *Shape) View { return e.newIn(d, shape, &rowMajor) }

func (e *Engine) newOf(d DType, dims ...int) View {
	shape := ShapeOf(dims...)
	return e.New(d, &shape)
}

// newLike is New with v's shape and order of axes.
func (e *Engine) newLike(v *View) View {
	o := v.order()
	return e.newIn(v.DType, &v.Shape, &o)
}

// Full returns one value repeated, without storage for each element.
func (e *Engine) Full(d DType, shape *Shape, value float64) View {
	b := e.pool.take(d.size())
	store(d, b.data, value)
	return View{Shape: *shape, DType: d, data: b.data, block: b}
}

// Large returns a zeroed slice, on huge pages where it is large enough and the system has them.
func Large[T any](n int) []T {
	s := make([]T, n)
	adviseHuge(unsafe.Pointer(unsafe.SliceData(s)), n*int(unsafe.Sizeof(s[0])))
	return s
}
