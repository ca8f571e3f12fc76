package backend

import (
	"math"

	"github.com/backtape/backtape/internal/elementwise"
	"github.com/backtape/backtape/internal/kernel"
)

// channels works on a tensor whose axis 1 is channels. Values for each channel
// are few, and are computed in float64.
type channels struct {
	e    *Engine
	x    *View
	held []View
}

const allButChannels = ^Axes(1 << 1)

func (c *channels) count() float64 {
	others := c.x.Without(1 << 1)
	return float64(others.Size())
}

func (c *channels) hold(v View) *View {
	c.held = append(c.held, v)
	return &v
}

func (c *channels) release() {
	for i := range c.held {
		c.held[i].Release()
	}
}

// each returns a value for each channel, shaped to broadcast against x.
func (c *channels) each(value func(i int) float64) *View {
	shape := c.x.Reduced(allButChannels)
	v := c.hold(c.e.New(c.x.DType, &shape))
	Generate(v, value)
	return v
}

func (c *channels) read(v *View) []float64 {
	values, held := c.e.Float64s(v)
	c.hold(held)
	return values
}

func (c *channels) total(r Reduction, v *View) []float64 {
	return c.read(c.hold(c.e.Reduce(r, v, allButChannels)))
}

func (c *channels) zero() *View { return c.hold(c.e.Full(c.x.DType, &Shape{}, 0)) }

// affine sets out to (x − origin)·scale + shift.
func (e *Engine) affine(out, x, origin, scale, shift *View) {
	e.mapInto(kernel.Affine, 1, out, []*View{x, origin, scale, shift})
}

// MulAdd computes x·scale + shift, where scale and shift broadcast to x.
func MulAdd(f *Frame) {
	c := channels{e: f.Engine, x: f.Inputs[0].View}
	defer c.release()
	f.SetOutput(c.e.newLike(c.x))
	c.e.affine(&f.Output, c.x, c.zero(), f.Inputs[1].View, f.Inputs[2].View)
}

// ChannelMoments computes three rows: each channel's mean, what rounding that
// mean lost, and the biased variance.
func ChannelMoments(f *Frame) {
	c := channels{e: f.Engine, x: f.Inputs[0].View}
	defer c.release()
	n, width, sums := c.count(), c.x.dims[1], c.total(Sum, c.x)
	mean := c.each(func(i int) float64 { return sums[i] / n })
	deviations := c.hold(c.e.Apply(elementwise.Sub, &c.x.Shape, c.x, mean))
	lost, squares := c.total(Sum, deviations), c.total(SumSquares, deviations)
	f.SetOutput(c.e.newOf(c.x.DType, 3, width))
	for i := range width {
		f.Output.Set(i, sums[i]/n)
		f.Output.Set(width+i, lost[i]/n)
		f.Output.Set(2*width+i, max(squares[i]/n-lost[i]*lost[i]/(n*n), 0))
	}
}

// normalizer unpacks the inputs of BatchNorm.
type normalizer struct {
	channels
	mean                  *View
	lost, inverse, weight []float64 // inverse is 1/√(variance + ε)
}

func newNormalizer(f *Frame) *normalizer {
	b := &normalizer{channels: channels{e: f.Engine, x: f.Inputs[0].View}}
	width, moments := b.x.dims[1], b.read(f.Inputs[3].View)
	b.mean, b.lost, b.weight = b.each(func(i int) float64 { return moments[i] }), moments[width:], b.read(f.Inputs[1].View)
	for _, variance := range moments[2*width:] {
		b.inverse = append(b.inverse, 1/math.Sqrt(variance+f.Floats[0]))
	}
	return b
}

func (b *normalizer) scale(i int) float64 { return b.weight[i] * b.inverse[i] }

// BatchNorm normalises each channel. Inputs: x, weight, bias, and x's ChannelMoments. Floats: ε.
func BatchNorm(f *Frame) {
	b := newNormalizer(f)
	defer b.release()
	bias := b.read(f.Inputs[2].View)
	f.SetOutput(b.e.newLike(b.x))
	b.e.affine(&f.Output, b.x, b.mean, b.each(b.scale), b.each(func(i int) float64 { return bias[i] - b.lost[i]*b.scale(i) }))
}

// BatchNormBackward is the gradient of BatchNorm, through the moments too.
func BatchNormBackward(f *Frame) {
	b := newNormalizer(f)
	defer b.release()
	o, n := b.x.order(), b.count()
	g, dx := b.hold(b.e.inOrder(f.OutputGrad, &o)), b.e.newLike(b.x)
	b.e.affine(&dx, b.x, b.mean, g, b.zero())
	sums, moments := b.total(Sum, g), b.total(Sum, &dx)
	dWeight := func(i int) float64 { return (moments[i] - b.lost[i]*sums[i]) * b.inverse[i] }
	if f.Inputs[0].Grad != nil {
		slope := func(i int) float64 { return -b.scale(i) * b.inverse[i] * dWeight(i) / n }
		b.e.affine(&dx, b.x, b.mean, b.each(slope), b.each(func(i int) float64 { return -b.scale(i)*sums[i]/n - b.lost[i]*slope(i) }))
		b.e.affine(&dx, g, b.zero(), b.each(b.scale), &dx)
	}
	f.give(0, dx)
	f.give(1, *b.each(dWeight).Retain())
	f.give(2, *b.each(func(i int) float64 { return sums[i] }).Retain())
}
