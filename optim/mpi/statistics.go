//go:build mpi

package mpi

import (
	"gonum.org/v1/gonum/floats"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

// statistics averages the ranks' staged changes to a model's running statistics.
type statistics struct {
	params  []*autodiff.Param
	offsets map[*autodiff.Param]int
	values  []float64
}

// change is a statistic's stretch of values: a weight, then Keep, then Add.
type change []float64

func newStatistics(model any) *statistics {
	s := &statistics{offsets: map[*autodiff.Param]int{}}
	for _, p := range nn.Statistics(model) {
		s.params, s.offsets[p] = append(s.params, p), len(s.values)
		s.values = append(s.values, make([]float64, 2+p.Size())...)
	}
	return s
}

func (s *statistics) changeTo(p *autodiff.Param) change { return s.values[s.offsets[p]:][:2+p.Size()] }

// then follows c with another change, for a layer that ran more than once.
func (c change) then(next *autodiff.Staged, weight float64) {
	if c[0] == 0 {
		c[0], c[1] = weight, weight
	}
	floats.Scale(next.Keep, c[1:])
	floats.AddScaled(c[2:], weight, next.Add.Float64s())
}

// reduce returns one change for each statistic that some rank staged: the weighted mean over those ranks.
func (s *statistics) reduce(own []*autodiff.Staged, weight float64) (staged []*autodiff.Staged) {
	clear(s.values)
	for _, next := range own {
		if _, known := s.offsets[next.Param]; known {
			s.changeTo(next.Param).then(next, weight)
		}
	}
	sum(s.values)
	for _, p := range s.params {
		c := s.changeTo(p)
		if c[0] == 0 {
			continue
		}
		for i := 1; i < len(c); i++ {
			c[i] /= c[0] // not times the reciprocal, so that a count stays whole
		}
		add := autodiff.NewArray(c[2:]).Reshape(p.Shape()...).Cast(p.DType())
		staged = append(staged, &autodiff.Staged{Param: p, Keep: c[1], Add: add})
	}
	return staged
}
