package autodiff

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"strings"

	"github.com/backtape/backtape/internal/backend"
)

// This file is what a Debug tape does beyond recording.

var module = strings.TrimSuffix(reflect.TypeFor[Tape]().PkgPath(), "autodiff")

// callSite returns the file and line of the innermost caller outside the library.
func callSite() string {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	for {
		frame, more := frames.Next()
		inside := strings.HasPrefix(frame.Function, module) && !strings.HasSuffix(frame.File, "_test.go")
		if !inside || !more {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
}

// watching is false inside derivative rules, whose steps may be NaN where a zero gradient will drop them.
func (t *Tape) watching() bool { return !t.unrecorded && !t.deriving }

func (t *Tape) hasNaN(v *backend.View) bool {
	return !t.engine.Finite(v) && t.engine.Any(v, math.IsNaN)
}

func (t *Tape) examine(n *node, op string) {
	if t.unrecorded {
		return
	}
	if n.site = callSite(); t.watching() && t.hasNaN(&n.value) {
		panic(errorf(op, "the first NaN, in values of shape %v, at %s", n.value.Shape, n.site))
	}
}

func (t *Tape) examineScalar(x Scalar, n *scalarNode) {
	op := n.op()
	fixed := op != scalarInput && op != scalarElement
	t.operands(n, func(id uint32) { fixed = fixed && t.fixed[id] })
	label(&t.fixed, x.id, fixed)
	label(&t.scalarSites, x.id, callSite())
	if name := scalarOpName(op); t.watching() && math.IsNaN(x.value) {
		if op == scalarCustom {
			name = t.customOps[len(t.customOps)-1].Name
		}
		panic(errorf(name, "the first NaN, at %s", t.scalarSites[x.id]))
	}
}

// gradientNaN is the error for a NaN that the derivative of g made.
func (t *Tape) gradientNaN(g GraphNode) *Error {
	site := t.scalarSites[g.scalar.id]
	if !g.IsScalar() {
		site = g.tensor.n.site
	}
	return errorf(g.Op(), "the first NaN, in the backward pass of the op recorded at %s", site)
}

func (t *Tape) examineInputsOf(g GraphNode) {
	g.eachInput(func(in GraphNode) {
		if n := in.tensor.n; n != nil && !n.grad.Empty() && t.hasNaN(n.grad.View(t.engine)) ||
			n == nil && math.IsNaN(t.adjoints[in.scalar.id]) && !t.fixed[in.scalar.id] {
			panic(t.gradientNaN(g))
		}
	})
}
