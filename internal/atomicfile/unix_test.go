//go:build linux || darwin

package atomicfile_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/backtape/backtape/internal/atomicfile"
)

func TestKeepsPermissions(t *testing.T) {
	path := oldFile(t)
	for _, mode := range []os.FileMode{0o600, 0o666} {
		must(t, os.Chmod(path, mode))
		must(t, atomicfile.Write(path, text("new")))
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode() != mode {
			t.Errorf("mode %v became %v", mode, info.Mode())
		}
	}
}

func TestFollowsLinks(t *testing.T) {
	path := oldFile(t)
	link := filepath.Join(t.TempDir(), "latest")
	relative, err := filepath.Rel(filepath.Dir(link), path)
	must(t, err)
	must(t, os.Symlink(relative, link))
	must(t, atomicfile.Write(link, text("new")))
	checkAlone(t, path, "new")

	must(t, os.Remove(path))
	must(t, atomicfile.Write(link, text("through a dangling link")))
	checkAlone(t, path, "through a dangling link")

	must(t, os.Symlink("loop", filepath.Join(filepath.Dir(link), "loop")))
	if atomicfile.Write(filepath.Join(filepath.Dir(link), "loop"), text("new")) == nil {
		t.Error("wrote through a loop of links")
	}
}

const childPath = "ATOMICFILE_TEST_PATH"

// runAsChild runs the calling test again in a process of its own, with childPath set.
func runAsChild(t *testing.T, path string) ([]byte, error) {
	t.Helper()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childPath+"="+path)
	output, err := child.CombinedOutput()
	if errors.Is(err, syscall.ENOEXEC) {
		t.Skip("an emulated test binary cannot start itself")
	}
	return output, err
}

func TestKilledWriterKeepsOldFile(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		must(t, atomicfile.Write(path, func(w io.Writer) error {
			_, err := w.Write(make([]byte, 1<<20))
			must(t, err)
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}))
		return
	}
	path := oldFile(t)
	if output, err := runAsChild(t, path); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("child ended with %v: %s", err, output)
	}
	content, err := os.ReadFile(path)
	must(t, err)
	if string(content) != "old" {
		t.Errorf("the file has %d bytes, want the old 3", len(content))
	}
}

func TestFullDiskKeepsOldFile(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
		err := atomicfile.Write(path, func(w io.Writer) error {
			_, _ = w.Write(make([]byte, 2<<20)) // A careless callback must not hide the failure.
			return nil
		})
		if !errors.Is(err, syscall.EFBIG) {
			t.Errorf("got %v, want EFBIG", err)
		}
		return
	}
	path := oldFile(t)
	if output, err := runAsChild(t, path); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	checkAlone(t, path, "old")
}
