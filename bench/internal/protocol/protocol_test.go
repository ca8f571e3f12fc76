package protocol_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/backtape/backtape/bench/internal/protocol"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestServe(t *testing.T) {
	var built []string
	build := func(words []string) protocol.Task {
		built = append(built, words[0])
		params, steps := protocol.Ints(words)[0], 0.0
		return protocol.Task{
			Params: params,
			Step:   func() { steps++ },
			Value:  func() float64 { return math.Min(steps, 2) / float64(params) },
		}
	}
	var out strings.Builder
	if err := protocol.Serve(strings.NewReader("0 1\n0.001 1\n0 x\n0 0\n0 1\n"), &out, build); err != nil {
		t.Fatal(err)
	}
	var got []protocol.Reply
	for line := range strings.Lines(out.String()) {
		var reply protocol.Reply
		if err := json.Unmarshal([]byte(line), &reply); err != nil {
			t.Fatal(err)
		}
		got = append(got, reply)
	}
	want := []protocol.Reply{
		{Params: 1, Value: 1},
		{Params: 1, Value: 2},
		{Error: `strconv.Atoi: parsing "x": invalid syntax`},
		{Error: "the result is +Inf"},
		{Params: 1, Value: 1},
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(protocol.Reply{}, "Micros")); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"1", "x", "0", "1"}, built); diff != "" {
		t.Error(diff)
	}
}

func TestServeRefusesLineWithoutSeconds(t *testing.T) {
	if err := protocol.Serve(strings.NewReader("gpt 1\n"), io.Discard, nil); err == nil {
		t.Error("no error")
	}
}

func ExampleMedian() {
	fmt.Println(protocol.Median([]float64{9, 1, 2}))
	// Output: 2
}
