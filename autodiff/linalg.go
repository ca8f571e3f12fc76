package autodiff

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"
)

// The ops in this file work on the last two axes, in float64, with gonum's LAPACK.

var solveOp, choleskyOp, logDetOp Op

func init() {
	solveOp = Op{Name: "Solve", Forward: solveForward, Derivative: solveDerivative}
	choleskyOp = Op{Name: "Cholesky", Forward: choleskyForward, Derivative: choleskyDerivative}
	logDetOp = Op{Name: "LogDet", Forward: logDetForward, Derivative: logDetDerivative}
}

// Solve returns the z for which x·z = b, where x is [..., n, n]. If b is [n], or has
// x's shape without the last axis, it holds vectors; otherwise it is [..., n, k].
// The leading axes broadcast. Solve panics if a matrix is singular to float64 precision.
func (x Tensor) Solve(b Tensor) Tensor {
	n := x.order("Solve")
	left, right := x.n.value.Dims(), x.n.beside("Solve", b).value.Dims()
	vectors := len(right) == 1 || slices.Equal(right, left[:len(left)-1])
	switch {
	case vectors && b.Dim(-1) == n:
		return x.solveMatrices(b.Unsqueeze(-1)).Squeeze(-1)
	case len(right) < 2 || b.Dim(-2) != n:
		panic(errorf("Solve", "matrices of shape %v need a right-hand side with %d rows, not of shape %v", x.n.value.Shape, n, b.n.value.Shape))
	}
	return x.solveMatrices(b)
}

func (x Tensor) solveMatrices(b Tensor) Tensor {
	n, k := b.Dim(-2), b.Dim(-1)
	if x.Rank() == 2 && b.Rank() > 2 { // one factorization serves the whole batch
		rowsFirst := b.Transpose(0, -2)
		return solveOp.Apply(x, rowsFirst.Reshape(n, b.Size()/max(n, 1))).Reshape(rowsFirst.Shape()...).Transpose(0, -2)
	}
	batch, other := shapeOf("Solve", batchOf(x.Shape())...), shapeOf("Solve", batchOf(b.Shape())...)
	if batch == other {
		return solveOp.Apply(x, b)
	}
	if !batch.Broadcast(&other) {
		panic(errorf("Solve", "the batch axes of shapes %v and %v do not broadcast together", x.n.value.Shape, b.n.value.Shape))
	}
	dims := slices.Clip(batch.Dims())
	return solveOp.Apply(x.BroadcastTo(append(dims, n, n)...), b.BroadcastTo(append(dims, n, k)...))
}

func solveForward(c *Call) {
	shape := c.Shape(1)
	a, z := c.Input(0), c.Output(shape...)
	if copy(z, c.Input(1)) == 0 {
		return
	}
	n, k := shape[len(shape)-2], shape[len(shape)-1]
	f := newLU(n)
	for i := range len(z) / (n * k) {
		if !f.factor(matrixAt(a, i, n, n)) {
			panic(errorf("Solve", "%s is singular", nameMatrix(c.Shape(0), i)))
		}
		lapack64.Getrs(blas.NoTrans, f.General, matrixAt(z, i, n, k), f.pivots)
	}
}

func solveDerivative(a Applied, g Tensor, input int) Tensor {
	inB := solveOp.Apply(a.Input(0).flipped(), g)
	if input == 1 {
		return inB
	}
	return inB.MatMul(a.Output().flipped()).Neg()
}

// Cholesky returns the lower triangular L for which L·Lᵀ = x, where x is [..., n, n].
// It takes x to be symmetric: it reads only the lower triangle, and its gradient is
// symmetric. It panics if a matrix is not positive definite.
func (x Tensor) Cholesky() Tensor {
	x.order("Cholesky")
	return choleskyOp.Apply(x)
}

func choleskyForward(c *Call) {
	shape := c.Shape(0)
	n, l := shape[len(shape)-1], c.Output(shape...)
	if copy(l, c.Input(0)) == 0 {
		return
	}
	for i := range len(l) / (n * n) {
		m := matrixAt(l, i, n, n).Data
		if _, ok := lapack64.Potrf(blas64.Symmetric{Uplo: blas.Lower, N: n, Stride: n, Data: m}); !ok {
			panic(errorf("Cholesky", "%s is not positive definite", nameMatrix(shape, i)))
		}
		for row := range n {
			clear(m[row*n+row+1 : (row+1)*n])
		}
	}
}

// The gradient is L⁻ᵀ·P·L⁻¹/2, where P is the lower triangle of Lᵀ·g, mirrored.
func choleskyDerivative(a Applied, g Tensor, _ int) Tensor {
	upper := a.Output().flipped()
	index := g.Tape().Const(Range(g.DType(), 0, float64(g.Dim(-1)), 1))
	inLower := index.LessEqual(index.Unsqueeze(1))
	// Where keeps a gradient that is not finite above the diagonal out of the product.
	p := upper.MatMul(Where(inLower, g, g.number("Cholesky", 0)))
	p = Where(inLower, p, p.flipped())
	return solveOp.Apply(upper, solveOp.Apply(upper, p).flipped()).Scale(0.5)
}

// LogDet returns the natural logarithm of the determinant of x, which is [..., n, n],
// without overflow. It is NaN for a negative determinant, and −Inf for a matrix that
// is singular to float64 precision, where asking for the gradient panics.
func (x Tensor) LogDet() Tensor {
	x.order("LogDet")
	return logDetOp.Apply(x)
}

func logDetForward(c *Call) {
	shape := c.Shape(0)
	n, a, out := shape[len(shape)-1], c.Input(0), c.Output(batchOf(shape)...)
	if len(a) == 0 {
		return
	}
	f := newLU(n)
	for i := range out {
		out[i] = math.Inf(-1)
		if f.factor(matrixAt(a, i, n, n)) {
			out[i] = f.logDet()
		}
	}
}

func logDetDerivative(a Applied, g Tensor, _ int) Tensor {
	x := a.Input(0)
	if i := slices.Index(a.Output().Float64s(), math.Inf(-1)); i >= 0 {
		panic(errorf("LogDet", "%s is singular, so there is no gradient", nameMatrix(x.Shape(), i)))
	}
	identity := x.Tape().Const(Identity(x.DType(), x.Dim(-1)))
	return x.flipped().solveMatrices(identity).Mul(g.Unsqueeze(-1).Unsqueeze(-1))
}

// order returns n, and panics unless x is [..., n, n].
func (x Tensor) order(op string) int {
	if v := &x.node(op).value; v.Rank() < 2 || v.Dim(-1) != v.Dim(-2) {
		panic(errorf(op, "shape %v is not a square matrix or a batch of them", v.Shape))
	}
	return x.Dim(-1)
}

func (x Tensor) flipped() Tensor { return x.Transpose(-1, -2) }

func batchOf(shape []int) []int { return shape[:len(shape)-2] }

func matrixAt(batch []float64, i, rows, columns int) blas64.General {
	return blas64.General{Rows: rows, Cols: columns, Stride: columns, Data: batch[i*rows*columns:][:rows*columns]}
}

func nameMatrix(shape []int, i int) string {
	if len(shape) == 2 {
		return fmt.Sprintf("the matrix of shape %v", shapeOf("", shape...))
	}
	return fmt.Sprintf("matrix %d in the batch of shape %v", i, shapeOf("", shape...))
}

// lu holds the factors of one matrix at a time.
type lu struct {
	blas64.General
	pivots []int
}

func newLU(n int) lu { return lu{matrixAt(make([]float64, n*n), 0, n, n), make([]int, n)} }

// factor reports whether a is regular. Rounding seldom leaves a singular matrix with
// a pivot of exactly 0, so one that is smaller than the error in computing it counts too.
// Unlike a condition number, that test does not object to rows on different scales.
func (f lu) factor(a blas64.General) bool {
	const epsilon = 0x1p-52
	copy(f.Data, a.Data)
	if !lapack64.Getrf(f.General, f.pivots) {
		return false
	}
	for i, n := 0, f.Rows; i < n; i++ {
		subtracted := 0.0
		for k := range i {
			subtracted += math.Abs(f.Data[i*n+k] * f.Data[k*n+i])
		}
		if math.Abs(f.Data[i*n+i]) < float64(n)*epsilon*subtracted {
			return false
		}
	}
	return true
}

func (f lu) logDet() float64 {
	sum, negative := 0.0, false
	for i, row := range f.pivots {
		pivot := f.Data[i*f.Stride+i]
		sum += math.Log(math.Abs(pivot))
		negative = negative != ((pivot < 0) != (row != i))
	}
	if negative {
		return math.NaN()
	}
	return sum
}
