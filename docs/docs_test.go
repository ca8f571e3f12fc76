// Package docs_test keeps the manual true: its programs run, and its links lead somewhere.
package docs_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// buildTags is "mpi" when the tests have that tag.
var buildTags string

var (
	// A program may have the comment <!-- build only --> on the line above, if it needs the reader's
	// files, and "It prints:" with a block below, which is then checked.
	programPattern = regexp.MustCompile("(?ms)(^<!-- build only -->\n+)?^```go\n((?://[^\n]*\n|\n)*package main\n.*?)^```\n" +
		"(?:\nIt prints:\n\n```[a-z]*\n(.*?)^```\n)?")
	codeBlock = regexp.MustCompile("(?ms)^```.*?^```$")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?:src|href)="([^"]+)"`)
	heading   = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pages() []string {
	return slices.Concat(must(filepath.Glob("../README.md")), must(filepath.Glob("*.md")))
}

func read(path string) string {
	return strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n")
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

type program struct {
	name, source, output string
	buildOnly            bool
}

func programs(t *testing.T) (found []program) {
	t.Helper()
	for _, page := range pages() {
		text := read(page)
		matches := programPattern.FindAllStringSubmatch(text, -1)
		if want := strings.Count(text, "\npackage main\n"); len(matches) != want {
			t.Errorf("%s has %d programs, of which %d are in plain go blocks", page, want, len(matches))
		}
		for i, match := range matches {
			needsMPI := strings.Contains(match[2], `/optim/mpi"`)
			if !needsMPI || buildTags == "mpi" {
				name := fmt.Sprintf("%s-%d", strings.TrimSuffix(filepath.Base(page), ".md"), i+1)
				found = append(found, program{name: name, source: match[2], output: match[3], buildOnly: needsMPI || match[1] != ""})
			}
		}
	}
	return found
}

// build compiles all the programs at once. An overlay puts them in this module without writing to it.
func build(t *testing.T, programs []program) (folder string) {
	t.Helper()
	folder = t.TempDir()
	overlay, files := filepath.Join(folder, "overlay.json"), map[string]string{}
	args := []string{"build", "-tags", buildTags, "-ldflags=-s -w", "-buildvcs=false", "-overlay", overlay, "-o", folder}
	for _, p := range programs {
		source := filepath.Join(folder, p.name+".go")
		write(t, source, []byte(p.source))
		files[must(filepath.Abs(filepath.Join(p.name, "main.go")))] = source
		args = append(args, "./"+p.name)
	}
	write(t, overlay, must(json.Marshal(map[string]map[string]string{"Replace": files})))
	if output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return folder
}

func TestPrograms(t *testing.T) {
	if testing.Short() || runtime.GOOS == "js" {
		t.Skip("it runs the compiler")
	}
	all := programs(t)
	if len(all) == 0 {
		t.Fatal("found no programs")
	}
	folder := build(t, all)
	for _, p := range slices.DeleteFunc(all, func(p program) bool { return p.buildOnly }) {
		t.Run(p.name, func(t *testing.T) {
			var stderr strings.Builder
			command := exec.CommandContext(t.Context(), filepath.Join(folder, p.name))
			command.Dir, command.Stderr = t.TempDir(), &stderr
			// The tutorial reads the digits from a clone.
			const digits = "examples/internal/digits"
			if err := os.CopyFS(filepath.Join(command.Dir, digits), os.DirFS("../"+digits)); err != nil {
				t.Fatal(err)
			}
			output, err := command.Output()
			if err != nil {
				t.Fatalf("%v\n%s", err, &stderr)
			}
			if diff := cmp.Diff(p.output, string(output)); p.output != "" && diff != "" {
				t.Errorf("(-documented +printed):\n%s", diff)
			}
		})
	}
}

func TestRelativeLinks(t *testing.T) {
	for _, page := range pages() {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target := must(url.Parse(match[1] + match[2]))
			if target.IsAbs() {
				continue
			}
			path := page
			if target.Path != "" {
				path = filepath.Join(filepath.Dir(page), target.Path)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if target.Fragment != "" && filepath.Ext(path) == ".md" && !slices.Contains(anchors(path), target.Fragment) {
				t.Errorf("%s: no heading for %s", page, target)
			}
		}
	}
}

func anchors(page string) (slugs []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(read(page), ""), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}
