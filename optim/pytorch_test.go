package optim_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"gonum.org/v1/gonum/floats"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/autodiff/fused"
	"github.com/backtape/backtape/optim"
)

type params = []*autodiff.Param

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func near[T any](t testing.TB, want, got T, margin float64) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, margin)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// pytorch returns what testdata/make_fixture.py wrote.
func pytorch(t *testing.T) (results map[string][]float64) {
	content, err := os.ReadFile("testdata/pytorch.json")
	must(t, err)
	must(t, json.Unmarshal(content, &results))
	return results
}

func with[T optim.Stateful](create func(params, float64) T, lr float64, set func(T)) func(params) optim.Stateful {
	return func(p params) optim.Stateful {
		o := create(p, lr)
		if set != nil {
			set(o)
		}
		return o
	}
}

var optimizers = map[string]func(params) optim.Stateful{
	"sgd":       with(optim.NewSGD, 0.01, nil),
	"sgd_decay": with(optim.NewSGD, 0.01, func(o *optim.SGD) { o.WeightDecay = 0.3 }),
	"momentum":  with(optim.NewSGD, 0.01, func(o *optim.SGD) { o.Momentum, o.Dampening = 0.9, 0.25 }),
	"nesterov":  with(optim.NewSGD, 0.01, func(o *optim.SGD) { o.Momentum, o.Nesterov, o.WeightDecay = 0.8, true, 0.3 }),
	"adam":      with(optim.NewAdam, 0.002, nil),
	"adam_decay": with(optim.NewAdam, 0.002, func(o *optim.Adam) {
		o.Beta1, o.Beta2, o.Epsilon, o.WeightDecay = 0.8, 0.9, 1e-3, 0.3
	}),
	"adamw":   with(optim.NewAdamW, 0.002, nil),
	"rmsprop": with(optim.NewRMSProp, 0.0005, nil),
	"rmsprop_momentum": with(optim.NewRMSProp, 0.0005, func(o *optim.RMSProp) {
		o.Alpha, o.Epsilon, o.Momentum, o.WeightDecay = 0.9, 1e-3, 0.7, 0.3
	}),
	"group": func(p params) optim.Stateful {
		decayed := optim.NewAdamW(p[:1], 0.002)
		decayed.WeightDecay = 0.5
		return optim.NewGroup(decayed, optim.NewAdam(p[1:], 0.03))
	},
	"clip_norm":  with(optim.NewSGD, 0.01, func(o *optim.SGD) { o.MaxNorm = 0.5 }),
	"clip_value": func(p params) optim.Stateful { return valueClipper{optim.NewSGD(p, 0.01)} },
}

type valueClipper struct{ *optim.SGD }

func (o valueClipper) Step(g autodiff.Gradients) error { return o.SGD.Step(optim.ClipValue(g, 0.1)) }

// layer is a dense layer with its data. A small batch leaves the weights' gradient as two factors.
type layer struct {
	params
	dtype          autodiff.DType
	batch, in, out int
	tape           *autodiff.Tape
}

func newLayer(dtype autodiff.DType, size [3]int, options ...autodiff.Option) *layer {
	l := &layer{dtype: dtype, batch: size[0], in: size[1], out: size[2], tape: autodiff.NewTape(options...)}
	l.params = params{autodiff.NewWeights(l.wave(0, 1.0/8, l.out, l.in)), autodiff.NewParam(l.wave(1, 1, l.out))}
	return l
}

func (l *layer) wave(phase int64, scale float64, shape ...int) *autodiff.Array {
	values := autodiff.Zeros(autodiff.Float64, shape...).Float64s()
	for i := range int64(len(values)) {
		values[i] = (float64((i*i+37*i+101*phase)%1009)/1009 - 0.5) * scale
	}
	return autodiff.NewArray(values, shape...).Cast(l.dtype)
}

func (l *layer) backward(x, target *autodiff.Array, biased bool) {
	t := l.tape
	t.Reset()
	var bias autodiff.Tensor
	if biased {
		bias = t.Param(l.params[1])
	}
	y := fused.Linear(t.Const(x), t.Param(l.params[0]), bias)
	y.Sub(t.Const(target)).Square().Sum().Scale(1 / float64(l.batch)).Backward()
}

func (l *layer) train(t *testing.T, o optim.Optimizer, from, to int64) {
	for step := from; step < to; step++ {
		l.backward(l.wave(2+step, 1, l.batch, l.in), l.wave(20+step, 1, l.batch, l.out), step%3 != 1)
		must(t, o.Step(l.tape))
	}
}

func (l *layer) summary() (samples []float64) {
	w, b := l.params[0].Array().Float64s(), l.params[1].Array().Float64s()
	for i := range 8 {
		samples = append(samples, w[i*(len(w)-1)/7])
	}
	return append(samples, floats.Norm(w, 2)/math.Sqrt(float64(len(w))), b[0], b[len(b)-1])
}

var sizes = [][3]int{{2, 5, 3}, {40, 5, 3}, {16, 701, 403}, {1500, 131, 67}}

func TestOptimizersMatchPyTorch(t *testing.T) {
	want := pytorch(t)
	for name, create := range optimizers {
		for _, size := range sizes {
			key := fmt.Sprintf("%s/%dx%dx%d", name, size[0], size[1], size[2])
			for dtype, margin := range map[autodiff.DType]float64{autodiff.Float64: 1e-11, autodiff.Float32: 1e-6} {
				t.Run(key+"/"+dtype.String(), func(t *testing.T) {
					l := newLayer(dtype, size)
					l.train(t, create(l.params), 0, 6)
					near(t, want[key], l.summary(), margin)
				})
			}
		}
	}
}

func TestSchedulesMatchPyTorch(t *testing.T) {
	plateau := optim.NewPlateau()
	plateau.Patience, plateau.Floor = 1, 0.005
	for name, schedule := range map[string]optim.Schedule{
		"step":        optim.StepDecay{Every: 3, By: 0.5},
		"warm_cosine": optim.Warmup{Steps: 4, Then: optim.Cosine{Steps: 7, Floor: 0.1}},
		"plateau":     plateau,
	} {
		p := vector(0)
		o := optim.NewSGD(params{p}, 1)
		o.Schedule = schedule
		var rates []float64
		for _, loss := range []float64{5, 4, 4, 3.9999, 3, 3, 3.5, 3, 3, 3, 2, 2} {
			p.Set(vector(0).Array())
			must(t, o.Step(slopes(p, -1)))
			o.Observe(loss)
			rates = append(rates, p.Array().At(0))
		}
		near(t, pytorch(t)[name], rates, 1e-12)
	}
}
