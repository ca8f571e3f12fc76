package graphviz_test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/graphviz"
)

var awkwardNames = []string{
	`\`, `a\`, `\\`, `"`, `a::b`, `<b>`, `</b>`, `{a|b}`, `&amp;`, `&#60;`, `&`, `\N`, `\G\n\l`, "two\nlines",
	"重み", "вес", `]]>`, `x]`, `<!--`, `>]; n9 [label=<x`, `%d%!`, `'`, `->`,
}

// undrawable maps names to what is shown for them.
var undrawable = map[string]string{
	"a\x00b": `a\x00b`, "a\tb": `a\tb`, "a\r\nb": "a\nb", "\xff": "\ufffd", "\uffff": `\uffff`, " ": " ", "\n": "", "\n\na\n": "a",
	strings.Repeat("w", 70_000): strings.Repeat("w", 200) + "…",
}

// labelled draws a name in each place that takes one: a scope, an op, a node and a Param.
func labelled(t *testing.T, name string) string {
	tape, p := autodiff.NewTape(), autodiff.NewParam(vector(1))
	op := autodiff.ScalarOp{Name: name, Forward: func(_, _ []float64) float64 { return 0 }}
	var y autodiff.Scalar
	tape.Scope(name, func() { y = op.Apply(tape.Scalar(1).Named(name)) })
	return draw(t, y, graphviz.Also(tape.Param(p)), graphviz.ParamNames(maps.All(map[string]*autodiff.Param{name: p})), graphviz.NoValues())
}

// shownFor lists the text of labelled's drawing in order.
func shownFor(name string) []string {
	return strings.FieldsFunc(strings.ReplaceAll("@\n@\n@\ninput\n@\nparam float64[1]", "@", name), func(r rune) bool { return r == '\n' })
}

// render returns what Graphviz makes of a graph, as SVG. It skips the test if Graphviz is not installed.
func render(t *testing.T, dot string) []byte {
	t.Helper()
	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip("Graphviz is not installed")
	}
	var complaints bytes.Buffer
	command := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	command.Stdin, command.Stderr = strings.NewReader(dot), &complaints
	svg, err := command.Output()
	if err != nil {
		t.Fatalf("dot: %v: %s", err, &complaints)
	}
	return svg
}

// textIn counts the pieces of text that lie directly inside the given XML elements.
func textIn(t *testing.T, markup []byte, elements ...string) map[string]int {
	t.Helper()
	counts, decoder, current := map[string]int{}, xml.NewDecoder(bytes.NewReader(markup)), ""
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return counts
		} else if err != nil {
			t.Fatalf("%v in %s", err, markup)
		}
		switch token := token.(type) {
		case xml.StartElement:
			current = token.Name.Local
		case xml.EndElement:
			current = ""
		case xml.CharData:
			for _, element := range elements {
				if current == element {
					counts[string(token)]++
				}
			}
		}
	}
}

func TestGraphvizShowsNamesLiterally(t *testing.T) {
	check := func(name, shown string) {
		want := map[string]int{}
		for _, text := range shownFor(shown) {
			want[text]++
		}
		if diff := cmp.Diff(want, textIn(t, render(t, labelled(t, name)), "text")); diff != "" {
			t.Errorf("%.40q: %s", name, diff)
		}
	}
	for _, name := range awkwardNames {
		check(name, name)
	}
	for name, shown := range undrawable {
		check(name, shown)
	}
}

func FuzzNames(f *testing.F) {
	for _, name := range awkwardNames {
		f.Add(name)
	}
	for name := range undrawable {
		f.Add(name)
	}
	scopeLabel := regexp.MustCompile(`graph \[label=<(.*)>, labeljust`)
	// With each piece of text and each line break removed, the drawing must be that of any other name.
	text := regexp.MustCompile(`(label=<|<b>|color="#\w+">)(?:[^<>\n]|<br/>)+`)
	f.Fuzz(func(t *testing.T, name string) {
		if strings.TrimSpace(name) == "" {
			return
		}
		dot := labelled(t, name)
		if diff := cmp.Diff(text.ReplaceAllString(labelled(t, "x"), "$1"), text.ReplaceAllString(dot, "$1")); diff != "" {
			t.Fatalf("the name changed the structure: %s", diff)
		}
		shown := textIn(t, []byte("<p>"+scopeLabel.FindStringSubmatch(dot)[1]+"</p>"), "p")
		if utf8.ValidString(name) && len(name) <= 200 && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			if diff := cmp.Diff(map[string]int{strings.ReplaceAll(name, `\`, `\\`): 1}, shown); diff != "" {
				t.Error(diff)
			}
		}
	})
}
