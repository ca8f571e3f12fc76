package data_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/data"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const f32, f64 = autodiff.Float32, autodiff.Float64

func same[T any](t *testing.T, want, got T, options ...cmp.Option) {
	t.Helper()
	arrays := cmp.Transformer("array", func(a *autodiff.Array) []any {
		if a == nil {
			return nil
		}
		return []any{a.DType(), a.Shape(), a.Float64s()}
	})
	if diff := cmp.Diff(want, got, append(options, arrays, cmpopts.EquateEmpty())...); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line with %q", err, want)
	}
}

// numbered returns examples whose input, label and target all derive from the given numbers.
func numbered(numbers ...int) data.Dataset {
	var inputs, targets []float32
	for _, n := range numbers {
		inputs, targets = append(inputs, float32(n), float32(2*n)), append(targets, float32(-n))
	}
	return data.Dataset{
		Inputs:  autodiff.NewArray(inputs, len(numbers), 2),
		Labels:  numbers,
		Targets: autodiff.NewArray(targets, len(numbers), 1),
	}
}

var ten = numbered(0, 1, 2, 3, 4, 5, 6, 7, 8, 9)

// labelsOf checks that every batch's inputs and targets still belong to its labels.
func labelsOf(t *testing.T, size int, options ...data.BatchOption) (labels [][]int) {
	t.Helper()
	for _, batch := range slices.Collect(ten.Batches(size, options...)) {
		same(t, numbered(batch.Labels...), batch.Dataset)
		labels = append(labels, batch.Labels)
	}
	return labels
}

func TestBatches(t *testing.T) {
	same(t, [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9}}, labelsOf(t, 4))
	same(t, [][]int{{4, 5, 6, 7}}, labelsOf(t, 4, data.StartAt(1), data.DropLast()))
	same(t, [][]int{ten.Labels}, labelsOf(t, math.MaxInt))
	same(t, nil, labelsOf(t, 4, data.StartAt(math.MaxInt)))
	same(t, nil, slices.Collect(numbered().Batches(4)))
}

func TestShuffledOrder(t *testing.T) {
	epoch := labelsOf(t, 4, data.Shuffled(1, 2))
	// Saved training runs rely on this order, on every platform.
	same(t, [][]int{{9, 3, 8, 7}, {1, 4, 6, 0}, {5, 2}}, epoch)
	same(t, ten.Labels, slices.Sorted(slices.Values(slices.Concat(epoch...))))
	same(t, epoch[1:], labelsOf(t, 4, data.Shuffled(1, 2), data.StartAt(1)))
	for _, other := range []data.BatchOption{data.Shuffled(1, 3), data.Shuffled(2, 2), data.Shuffled(2, 1)} {
		if cmp.Equal(epoch, labelsOf(t, 4, other)) {
			t.Error("another seed or epoch gave the same order")
		}
	}
}

func TestShardsMakeUpTheBatch(t *testing.T) {
	want := labelsOf(t, 4, data.Shuffled(1, 0))
	for ranks := 1; ranks <= 5; ranks++ {
		joined := make([][]int, len(want))
		for rank := range ranks {
			shards := slices.Collect(ten.Batches(4, data.Shuffled(1, 0), data.Shard(rank, ranks)))
			same(t, len(want), len(shards))
			for _, shard := range shards {
				same(t, numbered(shard.Labels...), shard.Dataset)
				same(t, len(want[shard.Index]), shard.Total)
				if extra := shard.Len() - shard.Total/ranks; extra < 0 || extra > 1 {
					t.Errorf("rank %d of %d has %d of %d examples", rank, ranks, shard.Len(), shard.Total)
				}
				joined[shard.Index] = append(joined[shard.Index], shard.Labels...)
			}
		}
		same(t, want, joined)
	}
}

func TestSplit(t *testing.T) {
	first, rest := ten.Split(0.7, 5)
	same(t, 7, first.Len())
	same(t, numbered(first.Labels...), first)
	same(t, numbered(rest.Labels...), rest)
	together := slices.Concat(first.Labels, rest.Labels)
	same(t, ten.Shuffle(5).Labels, together)
	same(t, false, slices.IsSorted(together))
	same(t, ten.Labels, slices.Sorted(slices.Values(together)))
	same(t, numbered(3, 3, 0), ten.Subset([]int{3, 3, 0}))
}

func TestLabelsAndOneHot(t *testing.T) {
	labels, err := data.Labels(autodiff.NewArray([]float32{2, 0}, 2, 1))
	must(t, err)
	same(t, autodiff.NewArray([]float64{0, 0, 1, 1, 0, 0}, 2, 3), data.OneHot(labels, 3, f64))
	_, err = data.Labels(autodiff.NewArray([]float64{1, math.NaN()}))
	failsWith(t, err, "NaN at index 1")
	_, err = data.Labels(ten.Inputs)
	failsWith(t, err, "[10 2]")
}

func panicsWith(t *testing.T, want string, call func()) {
	t.Helper()
	defer func() {
		err, _ := recover().(error)
		if misuse := new(*autodiff.Error); !errors.As(err, misuse) || !strings.Contains(err.Error(), want) {
			t.Errorf("got panic %v, want %q", err, want)
		}
	}()
	call()
}

func TestMisuse(t *testing.T) {
	for want, call := range map[string]func(){
		"needs Inputs":             func() { data.Dataset{}.Batches(1) },
		"10 inputs but 1 labels":   func() { data.Dataset{Inputs: ten.Inputs, Labels: []int{1}}.Shuffle(1) },
		"targets of shape [1 1]":   func() { data.Dataset{Inputs: ten.Inputs, Targets: numbered(1).Targets}.Batches(1) },
		"batch size 0":             func() { ten.Batches(0) },
		"rank 2 is not one of 2":   func() { ten.Batches(1, data.Shard(2, 2)) },
		"start at batch -1":        func() { ten.Batches(1, data.StartAt(-1)) },
		"fraction 80":              func() { ten.Split(80, 1) },
		"index -1":                 func() { ten.Subset([]int{-1}) },
		"label 3 at index 0 is no": func() { data.OneHot([]int{3}, 3, f32) },
	} {
		panicsWith(t, want, call)
	}
}

func BenchmarkBatches(b *testing.B) {
	const examples = 60000
	set := data.Dataset{Inputs: autodiff.Full(f32, 1, examples, 784), Labels: make([]int, examples)}
	for _, size := range []int{10, 64} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			batches := 0
			for b.Loop() {
				for range set.Batches(size, data.Shuffled(1, batches)) {
					batches++
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(batches), "ns/batch")
		})
	}
}
