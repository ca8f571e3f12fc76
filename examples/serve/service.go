package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"math"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/nn/data"
)

const maxImageBytes, maxImagePixels = 4 << 20, 16 << 20

// service shares one model without a lock: Forward only reads it, and new weights go into a copy,
// which then takes its place. A request sees the old model or the new one, never a mixture.
type service struct {
	design digits.Design
	model  atomic.Pointer[nn.Sequential]
	// A tape serves one request at a time, and keeps its memory for the next. Waiting for one also
	// bounds how many pictures are unpacked at once.
	tapes chan *autodiff.Tape

	maxWeightBytes int64
	sample         image.Image
}

func newService(design digits.Design, model nn.Sequential, sample image.Image) (*service, error) {
	s := &service{design: design, sample: sample, maxWeightBytes: 1 << 20, tapes: make(chan *autodiff.Tape, runtime.GOMAXPROCS(0))}
	for range cap(s.tapes) {
		s.tapes <- autodiff.NewTape(autodiff.Inference())
	}
	for _, p := range nn.Params(model) {
		s.maxWeightBytes += 8 * int64(p.Size()) // room for float64
	}
	return s, s.install(model)
}

func (s *service) install(model nn.Sequential) error {
	for key, p := range nn.NamedParams(model) {
		if slices.ContainsFunc(p.Array().Float64s(), func(w float64) bool { return math.IsNaN(w) || math.IsInf(w, 0) }) {
			return fmt.Errorf("%s is not finite", key)
		}
	}
	s.model.Store(&model)
	return nil
}

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /predict", withBody(maxImageBytes, s.predict))
	mux.Handle("PUT /weights", withBody(s.maxWeightBytes, s.replaceWeights))
	mux.HandleFunc("GET /sample.png", func(w http.ResponseWriter, _ *http.Request) { _ = png.Encode(w, s.sample) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A web page could otherwise reach loopback under a name of its own, and replace the weights.
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "127.0.0.1" && host != "localhost" {
			http.Error(w, "address this server as 127.0.0.1 or localhost", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// withBody gives handle a body of at most limit bytes, and answers with its result as JSON.
func withBody[Result any](limit int64, handle func(body []byte) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
		if errors.As(err, new(*http.MaxBytesError)) {
			http.Error(w, fmt.Sprintf("the body is over the limit of %d bytes", limit), http.StatusRequestEntityTooLarge)
			return
		}
		var result Result
		if err == nil {
			result, err = handle(body)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer, err := json.Marshal(result)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(answer, '\n'))
	}
}

func (s *service) predict(body []byte) (none digits.Prediction, err error) {
	size, _, err := image.DecodeConfig(bytes.NewReader(body))
	if err != nil {
		return none, fmt.Errorf("the body must be a PNG, JPEG or GIF: %w", err)
	} else if int64(size.Width)*int64(size.Height) > maxImagePixels {
		return none, fmt.Errorf("a picture of %d×%d is over the limit of %d pixels", size.Width, size.Height, maxImagePixels)
	}
	tape := <-s.tapes
	defer func() { s.tapes <- tape }()
	picture, err := data.ReadImage(bytes.NewReader(body))
	if err != nil {
		return none, err
	}
	input, err := s.design.Input(picture)
	if err != nil {
		return none, err
	}
	return s.design.Predict(tape, *s.model.Load(), input)[0], nil
}

func (s *service) replaceWeights(body []byte) (string, error) {
	next := nn.Clone(*s.model.Load())
	if err := nn.LoadFrom(bytes.NewReader(body), next); err != nil {
		return "", err
	}
	return "the new weights are in use", s.install(next)
}
