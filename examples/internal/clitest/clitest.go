// Package clitest runs the example commands in their tests.
package clitest

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtape/backtape/examples/internal/cli"
)

// Command is what cli.Main runs.
type Command func(ctx context.Context, args []string, console cli.Console) error

// Output returns the standard output of a run that must succeed.
func (c Command) Output(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	if err := c(t.Context(), args, cli.Console{Out: &out, Err: io.Discard}); err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return out.String()
}

// Fails checks that a run ends with an error that contains want.
func (c Command) Fails(t *testing.T, want string, args ...string) {
	t.Helper()
	if err := c(t.Context(), args, cli.Console{Out: io.Discard, Err: io.Discard}); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got the error %v, want one with %q", args, err, want)
	}
}

// File writes a temporary file and returns its path.
func File(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
