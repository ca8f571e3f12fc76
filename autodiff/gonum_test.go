package autodiff_test

import (
	"testing"

	"gonum.org/v1/gonum/mat"

	"github.com/backtape/backtape/autodiff"
)

func TestGonumConversions(t *testing.T) {
	m := mat.NewDense(2, 3, []float64{1, 2, 3, 4, 5, 6})
	a := autodiff.FromMatrix(m.Slice(0, 2, 1, 3).T())
	column := autodiff.FromVector(m.ColView(1))
	m.Zero()
	a.Dense().Zero()
	shapedValues{[]int{2, 2}, []float64{2, 5, 3, 6}}.expect(t, "FromMatrix", a)
	shapedValues{[]int{2}, []float64{2, 5}}.expect(t, "FromVector", column)
	shapedValues{[]int{0, 0}, nil}.expect(t, "the empty matrix", autodiff.FromMatrix(&mat.Dense{}))

	for name, pair := range map[string][2]mat.Matrix{
		"Dense":          {a.Cast(autodiff.Float32).Reshape(1, 4).Dense(), mat.NewDense(1, 4, []float64{2, 5, 3, 6})},
		"SymDense":       {a.SymDense(), mat.NewDense(2, 2, []float64{2, 5, 5, 6})},
		"VecDense":       {column.VecDense(), mat.NewDense(2, 1, []float64{2, 5})},
		"empty Dense":    {autodiff.Zeros(autodiff.Float64, 0, 3).Dense(), &mat.Dense{}},
		"empty SymDense": {autodiff.Zeros(autodiff.Float64, 0, 0).SymDense(), &mat.Dense{}},
		"empty VecDense": {autodiff.Zeros(autodiff.Float64, 0).VecDense(), &mat.Dense{}},
	} {
		if !mat.Equal(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
	expectRefusals(t, map[string]func(){
		"Dense: shape [2] does not have rank 2":      func() { column.Dense() },
		"VecDense: shape [2 2] does not have rank 1": func() { a.VecDense() },
		"SymDense: shape [1 4] is not square":        func() { a.Reshape(1, 4).SymDense() },
		"the matrix is nil":                          func() { autodiff.FromMatrix(nil) },
		"the vector is nil":                          func() { autodiff.FromVector(nil) },
	})
}
