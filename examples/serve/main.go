// Serve reads handwritten digits over HTTP, on the loopback interface. All requests share one model,
// whose weights can be replaced while they run.
//
//	go run ./examples/serve                                # trains a small network first
//	go run ./examples/serve -load lenet.safetensors -port 8080   # a file from digits -save
//
//	POST /predict     a PNG, JPEG or GIF of one digit; answers with JSON
//	PUT  /weights     a safetensors file for the same network
//	GET  /sample.png  a digit to try
package main

import (
	"context"
	"flag"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/backtape/backtape/examples/internal/bundle"
	"github.com/backtape/backtape/examples/internal/cli"
	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/backtape/backtape/nn"
	"github.com/backtape/backtape/nn/data"
	"github.com/backtape/backtape/nn/train"
	"github.com/backtape/backtape/optim"
)

func main() { cli.Main("serve", run) }

func run(ctx context.Context, args []string, console cli.Console) error {
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	load := flags.String("load", "", "serve the network in this `file` from digits -save, in place of one trained at the start")
	port := flags.Int("port", 0, "the port to listen on (default any free one)")
	if err := cli.Parse(flags, args, console); err != nil {
		return err
	}
	s, err := prepare(ctx, *load)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(*port)))
	if err != nil {
		return err
	}
	console.Printf(`listening on http://%s

  curl -s http://%[1]s/sample.png | curl --data-binary @- http://%[1]s/predict
  curl -T new.safetensors http://%[1]s/weights

`, listener.Addr())

	server := &http.Server{Handler: s.handler(), ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	console.Printf("finishing the open requests\n")
	// The server's timeouts bound the wait.
	return server.Shutdown(context.WithoutCancel(ctx))
}

func prepare(ctx context.Context, path string) (*service, error) {
	training, test, err := digits.Load("")
	if err != nil {
		return nil, err
	}
	design := digits.Design{Hidden: []int{30}, Height: 8, Width: 8} // what the digits example trains by default
	sample := digits.Picture(test.Subset([]int{0}).Inputs.Float32s(), design.Width)
	var model nn.Sequential
	if path != "" {
		model, err = bundle.Load(digits.Kind, path, &design)
	} else {
		model, err = learn(ctx, design, training)
	}
	if err != nil {
		return nil, err
	}
	return newService(design, model, sample)
}

func learn(ctx context.Context, design digits.Design, training data.Dataset) (nn.Sequential, error) {
	model, err := design.Build(1)
	if err != nil {
		return nil, err
	}
	_, err = train.Fit(ctx, train.Config{
		Model:     model,
		Objective: train.Regress(model, nn.MSE),
		Optimizer: optim.NewSGD(nn.Params(model), 15),
		Train:     train.Examples{Data: training, BatchSize: 10},
		Epochs:    30,
		Seed:      1,
	})
	return model, err
}
