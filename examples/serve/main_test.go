package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/examples/internal/cli"
	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/backtape/backtape/nn"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ask(s *service, method, path, body string) (status int, answer string) {
	response := httptest.NewRecorder()
	s.handler().ServeHTTP(response, httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body)))
	return response.Code, response.Body.String()
}

func weights(t *testing.T, model nn.Sequential) string {
	t.Helper()
	var file bytes.Buffer
	if err := nn.SaveTo(&file, model); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestSwapsWeightsWhileServing(t *testing.T) {
	s := must(prepare(t.Context(), ""))
	_, sample := ask(s, "GET", "/sample.png", "")
	files, answers := []string{weights(t, must(s.design.Build(5))), weights(t, *s.model.Load())}, []string{"", ""}
	for i, file := range files {
		ask(s, "PUT", "/weights", file)
		_, answers[i] = ask(s, "POST", "/predict", sample)
	}
	var p digits.Prediction
	if err := json.Unmarshal([]byte(answers[1]), &p); err != nil || p.Digit != 4 || answers[0] == answers[1] {
		t.Fatalf("the untrained and the trained network read a 4 as %q (%v)", answers, err)
	}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := range 20 {
				if status, answer := ask(s, "PUT", "/weights", files[i%2]); status != http.StatusOK {
					t.Error(answer)
				}
				if _, answer := ask(s, "POST", "/predict", sample); answer != answers[0] && answer != answers[1] {
					t.Errorf("neither network answers %s", answer)
				}
			}
		})
	}
	clients.Wait()
}

func TestRefusalsKeepTheModel(t *testing.T) {
	s := must(prepare(t.Context(), ""))
	before := s.model.Load()
	broken := nn.Clone(*before)
	first := nn.Params(broken)[0]
	first.Set(autodiff.Full(autodiff.Float32, math.NaN(), first.Shape()...))
	other := must(digits.Design{Hidden: []int{3}, Height: 8, Width: 8}.Build(1))
	for _, c := range []struct {
		method, path, body, want string
		status                   int
	}{
		{"POST", "/predict", "seven", "must be a PNG", 400},
		{"POST", "/predict", "GIF89a\xff\x7f\xff\x7f\x00\x00\x00", "32767×32767", 400},
		{"POST", "/predict", strings.Repeat("x", maxImageBytes+1), "limit", 413},
		{"PUT", "/weights", strings.Repeat("x", 2<<20), "limit", 413},
		{"PUT", "/weights", weights(t, *before)[:500], "truncated", 400},
		{"PUT", "/weights", weights(t, other), "1.weight", 400},
		{"PUT", "/weights", weights(t, broken), "not finite", 400},
		{"PUT", ".example/weights", weights(t, *before), "127.0.0.1", 403},
	} {
		if status, answer := ask(s, c.method, c.path, c.body); status != c.status || !strings.Contains(answer, c.want) {
			t.Errorf("%s: got %d %q, want %d with %q", c.path, status, answer, c.status, c.want)
		}
	}
	if s.model.Load() != before {
		t.Error("the model changed")
	}
}

func TestListensOnLoopbackUntilCancelled(t *testing.T) {
	if runtime.GOOS == "js" {
		t.Skip("there are no sockets")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	output, writer := io.Pipe()
	go func() { writer.CloseWithError(run(ctx, nil, cli.Console{Out: writer, Err: io.Discard})) }()
	lines := bufio.NewReader(output)
	address := strings.TrimSpace(strings.TrimPrefix(must(lines.ReadString('\n')), "listening on "))
	if !strings.HasPrefix(address, "http://127.0.0.1:") {
		t.Fatal(address)
	}
	response := must(http.Get(address + "/sample.png"))
	if err := response.Body.Close(); err != nil || response.Header.Get("Content-Type") != "image/png" {
		t.Error(response.Header, err)
	}
	cancel()
	if _, err := io.ReadAll(lines); err != nil {
		t.Error(err)
	}
}
