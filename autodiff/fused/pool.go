package fused

import (
	"cmp"
	"math"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/internal/backend"
)

var (
	maxPoolOp = &autodiff.Op{
		Name: "MaxPool2D", Forward: kernel(backend.MaxPool), Backward: kernel(backend.MaxPoolBackward),
		Plain: func(a autodiff.Applied) tensor {
			g := backend.GeometryOf(a.Settings().Ints)
			windows := patches(a.Input(0), g, math.Inf(-1))
			chosen := windows.ArgMax(-1)
			for i := range chosen { // padding ties with −Inf, and must lose
				chosen[i] = max(chosen[i], g.FirstPixel(0, i/g.Out[1]%g.Out[0])*g.Size[1]+g.FirstPixel(1, i%g.Out[1]))
			}
			return windows.Gather(-1, chosen).Squeeze(-1)
		},
	}
	sumPoolOp = &autodiff.Op{
		Name: "AvgPool2D", Forward: kernel(backend.SumPool), Backward: kernel(backend.SumPoolBackward),
		Plain: func(a autodiff.Applied) tensor {
			return patches(a.Input(0), backend.GeometryOf(a.Settings().Ints), 0).Sum(-1)
		},
	}
)

// MaxPool2D returns the largest value of each window of x [batch, channels,
// height, width], or NaN if there is one. The first of equal values gets the gradient.
func MaxPool2D(x autodiff.Tensor, size [2]int, w Window) autodiff.Tensor {
	if float64(size[0])*float64(size[1]) > backend.LargestWindow {
		panic(errorf("MaxPool2D", "a window of size %v has more than %d pixels; use Max over the axes", size, backend.LargestWindow))
	}
	return pool(maxPoolOp, x, size, w)
}

// AvgPool2D returns the mean of each window. Padding counts, as zeros.
func AvgPool2D(x autodiff.Tensor, size [2]int, w Window) autodiff.Tensor {
	return pool(sumPoolOp, x, size, w).Scale(1 / float64(size[0]*size[1]))
}

func pool(op *autodiff.Op, x tensor, size [2]int, w Window) tensor {
	mustBeImages(op.Name, x)
	w.Stride = [2]int{cmp.Or(w.Stride[0], size[0]), cmp.Or(w.Stride[1], size[1])}
	g := w.geometry(op.Name, size, 1)
	slide(op.Name, &g, x)
	for i := range 2 {
		if 2*g.Padding[i] > size[i] || g.Padding[i] > 0 && g.Dilation[i] > g.In[i] {
			panic(errorf(op.Name, "padding %v leaves a window of size %v over shape %v empty; it may be at most half the size", w.Padding, size, x.Shape()))
		}
	}
	// The kernels' vectors run across the batch. Pooling treats images and
	// channels alike, so for a small batch they change places.
	if x.Dim(0) < 4 && x.Dim(1) >= 16 {
		return op.ApplyWith(autodiff.Settings{Ints: g.Ints()}, x.Transpose(0, 1)).Transpose(0, 1)
	}
	return op.ApplyWith(autodiff.Settings{Ints: g.Ints()}, x)
}
