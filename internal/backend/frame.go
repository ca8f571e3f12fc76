package backend

// Frame is one call of an op that works on storage, forward or backward.
type Frame struct {
	// Engine is nil once the call is closed.
	Engine *Engine
	Inputs []Input
	// Ints and Floats are the op's settings.
	Ints   []int
	Floats []float64
	// The forward call uses SetOutput. If Training is set, it may append to Saved
	// what the backward call will need. The caller takes both, or calls Discard.
	Output    View
	HasOutput bool
	Saved     []View
	Training  bool
	// OutputGrad is set for the backward call.
	OutputGrad *View

	loans []loan
}

// Input is an op's input and, in a backward call, its gradient if that is wanted.
type Input struct {
	*View
	Grad *Gradient
}

// SetOutput gives the call its result.
func (f *Frame) SetOutput(v View) { f.Output, f.HasOutput = v, true }

// Discard releases what a forward call made and its caller has not taken.
func (f *Frame) Discard() {
	if f.HasOutput {
		f.Output.Release()
	}
	for i := range f.Saved {
		f.Saved[i].Release()
	}
}

// keep saves v for the backward call, or releases it if there will be none.
func (f *Frame) keep(v View) {
	if f.Training {
		f.Saved = append(f.Saved, v)
	} else {
		v.Release()
	}
}

// give adds a term to an input's gradient, or releases it if that is not wanted.
func (f *Frame) give(input int, term View) {
	in := f.Inputs[input]
	if in.Grad == nil {
		term.Release()
		return
	}
	in.Grad.Add(f.Engine, f.Engine.Reshape(&term, &in.Shape))
	term.Release()
}

// Sealed hides a Frame from users. A public type defined as Sealed shows only its
// own methods, while this module's packages can convert it back and open it.
type Sealed struct{ frame Frame }

// Open returns the Frame.
func (s *Sealed) Open() *Frame { return &s.frame }

type loan struct {
	of       *View
	held     View
	values   []float64
	writable bool
	termFor  int // the input whose gradient this is a term of, if of is nil
}

// Lend returns v's values in row-major order, until Close.
func (f *Frame) Lend(v *View, writable bool) []float64 {
	for i := range f.loans {
		if f.loans[i].of == v {
			return f.loans[i].values
		}
	}
	values, held := f.Engine.Float64s(v)
	f.loans = append(f.loans, loan{of: v, held: held, values: values, writable: writable})
	return values
}

// LendTerm returns zeros, which Close will add to an input's gradient.
func (f *Frame) LendTerm(input int) []float64 {
	for i := range f.loans {
		if l := &f.loans[i]; l.of == nil && l.termFor == input {
			return l.values
		}
	}
	held := f.Engine.New(Float64, &f.Inputs[input].Shape)
	values := elements[float64](&held)
	clear(values)
	f.loans = append(f.loans, loan{held: held, values: values, termFor: input})
	return values
}

// Close ends the call, and writes back what was lent as a copy.
func (f *Frame) Close() {
	for i := range f.loans {
		switch l := &f.loans[i]; {
		case l.of == nil:
			f.give(l.termFor, f.Engine.Clone(&l.held, f.Inputs[l.termFor].DType))
		case l.writable && l.held.data != l.of.data:
			f.Engine.Copy(l.of, &l.held)
		}
		f.loans[i].held.Release()
	}
	f.loans, f.Engine = f.loans[:0], nil
}
