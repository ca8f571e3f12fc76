package main

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files := generate()
	paths, err := filepath.Glob("../*_gen*")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, path := range paths {
		name := filepath.Base(path)
		names = append(names, name)
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		// Git may check files out with Windows line ends.
		if !bytes.Equal(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), files[name]) {
			t.Errorf("%s is stale; run go generate ./internal/kernel", name)
		}
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(files)), names); diff != "" {
		t.Errorf("generated files (-want +got):\n%s", diff)
	}
}
