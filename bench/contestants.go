package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	ours       = "backtape"
	gomlxPlain = "gomlx-plain"
)

// A contestant is a program that speaks the protocol.
type contestant struct {
	name    string
	command []string
}

// A builder compiles the sources in one directory into programs in another.
type builder struct {
	ctx               context.Context
	sources, programs string
}

// prepare builds the chosen contestants, backtape first.
func prepare(ctx context.Context, o options) ([]contestant, error) {
	b, err := newBuilder(ctx)
	if err != nil {
		return nil, err
	}
	type command = func() ([]string, error)
	python := func(interpreter, script string) command {
		return func() ([]string, error) { return []string{interpreter, filepath.Join(b.sources, "peers", script)}, nil }
	}
	gomlx := func(experiment string) command {
		return func() ([]string, error) {
			return b.goProgram("peers/gomlx", "gomlx"+experiment, "GOTOOLCHAIN="+o.gomlx, "GOEXPERIMENT="+experiment)
		}
	}
	candidates := []struct {
		name      string
		available bool
		command   command
	}{
		{ours, true, func() ([]string, error) { return b.goProgram("contestants/"+o.suite, o.suite) }},
		{"pytorch", o.torch != "" && o.suite != "scalar", python(o.torch, "torch_"+o.suite+".py")},
		{"jax", o.jax != "" && o.suite == "train", python(o.jax, "jax_train.py")},
		{"gomlx", o.gomlx != "" && o.suite == "train", gomlx("simd")},
		{gomlxPlain, o.gomlx != "" && o.suite == "train", gomlx("")},
		{"stan", o.cmdstan != "" && o.suite == "scalar", func() ([]string, error) { return b.stan(o.cmdstan) }},
	}
	var available []string
	var contestants []contestant
	for _, c := range candidates {
		if !c.available {
			continue
		}
		available = append(available, c.name)
		if o.contestants == nil || slices.Contains(o.contestants, c.name) {
			command, err := c.command()
			if err != nil {
				return nil, fmt.Errorf("building %s: %w", c.name, err)
			}
			contestants = append(contestants, contestant{c.name, command})
		}
	}
	for _, name := range o.contestants {
		if !slices.Contains(available, name) {
			return nil, fmt.Errorf("no contestant %q: with the peers given, the %s suite has %s", name, o.suite, strings.Join(available, ", "))
		}
	}
	return contestants, nil
}

func newBuilder(ctx context.Context) (builder, error) {
	out, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", "github.com/backtape/backtape/bench").Output()
	if err != nil {
		return builder{}, fmt.Errorf("finding the sources (run this inside the repository): %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return builder{}, err
	}
	sources := strings.TrimSpace(string(out))
	b := builder{ctx, sources, filepath.Join(cache, "backtape-bench", digest(sources))}
	return b, os.MkdirAll(b.programs, 0o750)
}

func digest(s string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s))) }

func (b builder) run(dir string, env []string, tool string, args ...string) error {
	cmd := exec.CommandContext(b.ctx, tool, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(b.sources, dir), append(os.Environ(), env...), os.Stderr
	return cmd.Run()
}

func (b builder) goProgram(dir, name string, env ...string) ([]string, error) {
	program := filepath.Join(b.programs, name+".exe") // Windows needs the suffix, and others do not mind
	return []string{program}, b.run(dir, env, "go", "build", "-tags", "mpi", "-o", program)
}

// stan compiles the Stan Math peer, which is slow, once for each source text and environment.
func (b builder) stan(environment string) ([]string, error) {
	const file = "stan_scalar.cpp"
	source, err := os.ReadFile(filepath.Join(b.sources, "peers", file))
	if err != nil {
		return nil, err
	}
	if environment, err = filepath.Abs(environment); err != nil {
		return nil, err
	}
	program := filepath.Join(b.programs, "stan-"+digest(environment+string(source)))
	if _, err := os.Stat(program); err == nil {
		return []string{program}, nil
	}
	stanMath, lib := filepath.Join(environment, "bin/cmdstan/stan/lib/stan_math"), filepath.Join(environment, "lib")
	args := []string{
		"-std=c++17", "-O3", "-march=native", "-w", "-pthread", "-DNDEBUG", "-D_REENTRANT", "-DTBB_INTERFACE_NEW",
		file, "-o", program, "-I", stanMath, "-I", filepath.Join(environment, "include"), "-L", lib, "-Wl,-rpath," + lib, "-ltbb",
	}
	for _, pattern := range []string{"eigen_*", "boost_*", "sundials_*/include"} {
		found, _ := filepath.Glob(filepath.Join(stanMath, "lib", pattern))
		if len(found) == 0 {
			return nil, fmt.Errorf("no lib/%s in %s", pattern, stanMath)
		}
		args = append(args, "-I", found[0])
	}
	return []string{program}, b.run("peers", nil, "g++", args...)
}
