package atomicfile_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/backtape/backtape/internal/atomicfile"
	"github.com/google/go-cmp/cmp"
)

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func oldFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model")
	must(t, atomicfile.Write(path, text("old")))
	return path
}

// checkAlone checks that path holds want and is the only file in its folder.
func checkAlone(t *testing.T, path, want string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	got := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(filepath.Dir(path), entry.Name()))
		must(t, err)
		got[entry.Name()] = string(content)
	}
	if diff := cmp.Diff(map[string]string{filepath.Base(path): want}, got); diff != "" {
		t.Error(diff)
	}
}

func TestReplacesFile(t *testing.T) {
	path := oldFile(t)
	must(t, atomicfile.Write(path, text("new")))
	checkAlone(t, path, "new")
}

func TestFailureKeepsOldFile(t *testing.T) {
	path := oldFile(t)
	err := atomicfile.Write(path, func(w io.Writer) error {
		_, err := w.Write(make([]byte, 1<<16))
		return errors.Join(err, io.ErrShortWrite)
	})
	if !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v, want the callback's error", err)
	}
	checkAlone(t, path, "old")
}

func TestPanicKeepsOldFile(t *testing.T) {
	path := oldFile(t)
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		checkAlone(t, path, "old")
	}()
	must(t, atomicfile.Write(path, func(io.Writer) error { panic("stop") }))
}

func TestBadPaths(t *testing.T) {
	folder := t.TempDir()
	if err := atomicfile.Write(folder, text("new")); err == nil {
		t.Error("replaced a folder")
	}
	if err := atomicfile.Write(filepath.Join(folder, "no", "model"), text("new")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing folder: got %v", err)
	}
}

func ExampleWrite() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(folder, "note.txt")
	err = atomicfile.Write(path, func(w io.Writer) error {
		_, err := fmt.Fprint(w, "all or nothing")
		return err
	})
	content, readErr := os.ReadFile(path)
	fmt.Println(string(content), errors.Join(err, readErr, os.RemoveAll(folder)))
	// Output: all or nothing <nil>
}
