package nn_test

import (
	"iter"
	"log"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn"
)

type param = *autodiff.Param

func newParam() param { return autodiff.NewParam(random(2)) }

type base struct{ Scale param }

type child struct {
	Parent *everything
	W      param
}

type listing struct{ A, B param }

func (l *listing) Entries() iter.Seq2[string, param] {
	return maps.All(map[string]param{"alpha": l.A})
}

type everything struct {
	base
	QKVProj, Conv2D, LayerNorm1, Absent param
	Renamed                             param   `nn:"c_attn"`
	Ignored                             param   `nn:"-"`
	Flat                                listing `nn:",inline"`
	Blocks                              []nn.Module
	Pair                                [2]child
	ByName                              map[string]any
	ByNumber                            map[int]child
	Current                             atomic.Pointer[base]
	Tied                                param
	hidden                              map[string]*base
	Sizes                               []int
	Log                                 *log.Logger
	Tape                                *autodiff.Tape
}

func newEverything() *everything {
	e := &everything{
		base: base{newParam()}, QKVProj: newParam(), Conv2D: newParam(), LayerNorm1: newParam(), Renamed: newParam(), Ignored: newParam(),
		Flat:     listing{newParam(), newParam()},
		Blocks:   []nn.Module{&nn.Dropout{}, nil, nn.Evaluated{Module: nn.NewBatchNorm(initializer(1), 2, nn.NoAffine())}},
		ByName:   map[string]any{"b": newParam(), "a": base{newParam()}},
		ByNumber: map[int]child{10: {W: newParam()}, 9: {W: newParam()}},
		hidden:   map[string]*base{"x": {newParam()}},
		Sizes:    []int{1}, Log: log.Default(), Tape: autodiff.NewTape(),
	}
	e.Pair[1], e.Tied, e.ByName["self"] = child{e, newParam()}, e.QKVProj, e.ByName
	e.Current.Store(&base{newParam()})
	e.Tape.Param(newParam())
	return e
}

func TestWalk(t *testing.T) {
	model := newEverything()
	var keys []string
	for key := range nn.NamedParams(model) {
		keys = append(keys, key)
	}
	want := []string{
		"scale", "qkv_proj", "conv2d", "layer_norm1", "c_attn", "alpha", "b", "pair.1.w",
		"by_name.a.scale", "by_name.b", "by_number.9.w", "by_number.10.w", "current.scale", "hidden.x.scale",
	}
	equal(t, "keys", want, keys)
	equal(t, "Params", len(want), len(nn.Params(model)))
	want = append(want, "tied", "blocks.2.running_mean", "blocks.2.running_var", "blocks.2.num_batches_tracked")
	equal(t, "the state's keys", slices.Sorted(slices.Values(want)), slices.Sorted(maps.Keys(stateOf(t, model))))
	equal(t, "nil", 0, len(nn.Params(nil)))
	equal(t, "unexported, by value", 1, len(nn.Params(struct{ p param }{newParam()})))
}

func TestWalkReportsWhatItCannotUse(t *testing.T) {
	wantError(t, autodiff.Try(func() { nn.Params(struct{ W []autodiff.Param }{make([]autodiff.Param, 1)}) }), `"w.0" is held by value`)
	_, err := nn.State(base{new(autodiff.Param)})
	wantError(t, err, "zero value")
	clash := struct {
		*nn.Dense
		*nn.RMSNorm
	}{nn.NewDense(initializer(1), 1, 1), nn.NewRMSNorm(initializer(1), 1)}
	equal(t, "Params", 3, len(nn.Params(clash)))
	_, err = nn.State(clash)
	wantError(t, err, `two Params have the key "weight"`)
}

func TestCloneAndCopy(t *testing.T) {
	model := newEverything()
	model.Conv2D.Frozen = true
	before, clone := stateOf(t, model), nn.Clone(model)
	equal(t, "the clone", before, stateOf(t, clone))
	for what, holds := range map[string]bool{
		"ties":           clone.Tied == clone.QKVProj,
		"cycles":         clone.Pair[1].Parent == clone,
		"frozen Params":  clone.Conv2D.Frozen && !clone.QKVProj.Frozen,
		"shared parts":   clone.Log == model.Log && clone.Ignored == model.Ignored,
		"its own layers": clone.Blocks[0] != model.Blocks[0] && &clone.Sizes[0] != &model.Sizes[0],
	} {
		equal(t, what, true, holds)
	}

	changed := map[string]*autodiff.Array{}
	for key, value := range before {
		changed[key] = autodiff.Full(value.DType(), 7, value.Shape()...)
	}
	must(t, nn.SetState(clone, changed))
	equal(t, "the original", before, stateOf(t, model))
	must(t, nn.Copy(model, clone))
	equal(t, "after Copy", changed, stateOf(t, model))
	wantError(t, nn.Copy(model, model.base), "missing keys: qkv_proj")
}

func TestEmbeddingTiedToDenseStorage(t *testing.T) {
	trained := func(tie func(*tiedModel)) map[string]*autodiff.Array {
		model, tape := newTied(initializer(1)), autodiff.NewTape()
		tie(model)
		nn.CrossEntropy(model.Head.Forward(model.Tokens.Lookup(tape, []int{1, 5, 1})), []int{0, 1, 2}).Backward()
		must(t, descend(tape, model))
		return stateOf(t, model)
	}
	equal(t, "weights", trained(func(*tiedModel) {}), trained(func(m *tiedModel) {
		m.Head.Weight = autodiff.NewWeights(m.Head.Weight.Array())
		m.Tokens.Weight = m.Head.Weight
	}), within(1e-14))
}

func TestAParamInASyncMapIsReported(t *testing.T) {
	var model struct{ Heads sync.Map }
	model.Heads.Store("count", 1)
	equal(t, "Params", 0, len(nn.Params(&model)))
	model.Heads.Store("a", nn.NewDense(initializer(1), 1, 1))
	wantError(t, autodiff.Try(func() { nn.Params(&model) }), `sync.Map at "heads"`)
}
