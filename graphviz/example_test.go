package graphviz_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/graphviz"
)

func ExampleWrite() {
	t := autodiff.NewTape()
	x, y := t.Scalar(2).Named("x"), t.Scalar(3).Named("y")
	z := x.Div(y).Add(x.Sin())
	z.Backward()

	var dot strings.Builder // or a file, to render with "dot -Tsvg"
	if err := graphviz.Write(&dot, z); err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Count(dot.String(), "->"), "arrows")
	// Output: 5 arrows
}
