// Package graphviz draws what a tape has recorded, in Graphviz's DOT language.
//
//	z.Backward()
//	err := graphviz.Write(file, z)
//
// Render the file with "dot -Tsvg graph.dot -o graph.svg". The same graph always
// gives the same bytes.
package graphviz

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/backtape/backtape/autodiff"
)

// Option changes what Write draws.
type Option func(*settings)

type settings struct {
	roots              []autodiff.Node
	paramNames         map[*autodiff.Param]string
	maxNodes, maxDepth int
	noValues, noScopes bool
}

// Also draws further roots, such as the results of Differentiate. What roots share is drawn once.
func Also[N autodiff.Node](roots ...N) Option {
	return func(s *settings) {
		for _, root := range roots {
			s.roots = append(s.roots, root)
		}
	}
}

// ParamNames labels Params whose nodes have no name from Named. It takes
// nn.NamedParams(model), or maps.All of a map. A Param with several names gets
// the first in alphabetical order.
func ParamNames(names iter.Seq2[string, *autodiff.Param]) Option {
	return func(s *settings) {
		for name, p := range names {
			if other, named := s.paramNames[p]; p != nil && (!named || name < other) {
				s.paramNames[p] = name
			}
		}
	}
}

// MaxNodes draws only the n nodes nearest to the roots. The default is 300.
func MaxNodes(n int) Option { return func(s *settings) { s.maxNodes = n } }

// MaxDepth draws only the nodes within n ops of a root. There is no such limit by default.
func MaxDepth(n int) Option { return func(s *settings) { s.maxDepth = n } }

// NoValues leaves out values and gradients. Nodes where they are not finite are still marked.
func NoValues() Option { return func(s *settings) { s.noValues = true } }

// NoScopes leaves out the frames around the nodes of each Tape.Scope.
func NoScopes() Option { return func(s *settings) { s.noScopes = true } }

// Write draws root, a Scalar or a Tensor, and the nodes that it was computed from,
// with the gradients that the last Backward kept. A graph past the limits is cut
// short, and says so. Write returns an error, and writes nothing, if a root is a
// zero value, predates its tape's Reset or is on an Inference tape.
func Write(w io.Writer, root autodiff.Node, options ...Option) error {
	s := settings{
		roots:      []autodiff.Node{root},
		paramNames: map[*autodiff.Param]string{},
		maxNodes:   300,
		maxDepth:   math.MaxInt,
	}
	for _, option := range options {
		option(&s)
	}
	if err := s.check(); err != nil {
		return err
	}
	var text string
	err := autodiff.Try(func() { text = s.dot(s.walk()) })
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	if err != nil {
		return fmt.Errorf("graphviz: %w", err)
	}
	return nil
}

func (s *settings) check() error {
	if s.maxNodes < 1 {
		return fmt.Errorf("graphviz: MaxNodes is %d, and must be at least 1", s.maxNodes)
	}
	if s.maxDepth < 0 {
		return fmt.Errorf("graphviz: MaxDepth is %d, and must be at least 0", s.maxDepth)
	}
	for _, root := range s.roots {
		if root == nil {
			return errors.New("graphviz: a root is nil")
		}
	}
	return nil
}
