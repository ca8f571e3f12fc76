package optim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/backtape/backtape/autodiff"
)

// Stateful is an Optimizer that can be saved and restored, as all of this package's can.
type Stateful interface {
	Optimizer
	// State returns a copy of what the optimizer has learned from its steps.
	State() map[string]*autodiff.Array
	// SetState restores what State returned, or returns an error and changes nothing.
	SetState(map[string]*autodiff.Array) error
}

// State returns a copy of the step counts, each Param's running means and the progress of any Plateau.
// Params go by their position. Settings such as LR are not state.
func (c *Common) State() map[string]*autodiff.Array {
	count := func(n int64) *autodiff.Array { return autodiff.Full(autodiff.Float64, float64(n)) }
	state := map[string]*autodiff.Array{"step": count(c.steps)}
	for i, s := range c.slots {
		state[slotKey(i, "step")] = count(s.steps)
		for k, name := range s.member.memoryNames() {
			if s.memory[k] != nil {
				state[slotKey(i, name)] = s.memory[k].Array()
			}
		}
	}
	for i, p := range c.plateaus() {
		state[plateauKey(i, "best")] = autodiff.Full(autodiff.Float64, p.seen.best)
		for name, n := range p.seen.counts() {
			state[plateauKey(i, name)] = count(*n)
		}
	}
	return state
}

// SetState restores what State returned, into an optimizer of the same kind on Params of the same
// shapes in the same order. If anything does not fit, it returns an error and changes nothing.
func (c *Common) SetState(state map[string]*autodiff.Array) error {
	r := stateReader{left: maps.Clone(state)}
	steps := r.count("step")
	slots := make([]slot, len(c.slots))
	for i, s := range c.slots {
		slots[i] = r.slot(i, s)
	}
	plateaus := c.plateaus()
	seen := make([]plateauState, len(plateaus))
	for i := range seen {
		seen[i].best = r.number(plateauKey(i, "best"))
		for name, n := range seen[i].counts() {
			*n = r.count(plateauKey(i, name))
		}
	}
	if len(r.left) > 0 {
		r.fail(slices.Min(slices.Collect(maps.Keys(r.left))), "has no place in this optimizer")
	}
	if r.err != nil {
		return r.err
	}
	c.steps = steps
	for i, s := range c.slots {
		*s = slots[i]
	}
	for i, p := range plateaus {
		p.seen = seen[i]
	}
	return nil
}

func slotKey(i int, name string) string    { return fmt.Sprintf("%d.%s", i, name) }
func plateauKey(i int, name string) string { return fmt.Sprintf("plateau.%d.%s", i, name) }

func (s *plateauState) counts() map[string]*int64 {
	return map[string]*int64{"losses": &s.losses, "stale": &s.stale, "cuts": &s.cuts}
}

// stateReader takes entries out of a saved state, and keeps the first fault.
type stateReader struct {
	left map[string]*autodiff.Array
	err  error
}

func (r *stateReader) fail(key, fault string) {
	if r.err == nil {
		r.err = fmt.Errorf("optim: the saved state's entry %q %s", key, fault)
	}
}

func (r *stateReader) take(key string) *autodiff.Array {
	defer delete(r.left, key)
	return r.left[key]
}

func (r *stateReader) number(key string) float64 {
	switch a := r.take(key); {
	case a == nil:
		r.fail(key, "is missing")
	case a.Size() != 1 || !finite(a.Float64s()[0]):
		r.fail(key, "is not one finite number")
	default:
		return a.Float64s()[0]
	}
	return 0
}

func (r *stateReader) count(key string) int64 {
	n := r.number(key)
	if n < 0 || n > 1<<53 || n != math.Floor(n) {
		r.fail(key, "is not a count")
	}
	return int64(n)
}

func (r *stateReader) slot(i int, like *slot) slot {
	s := slot{param: like.param, member: like.member, steps: r.count(slotKey(i, "step"))}
	for k, name := range s.member.memoryNames() {
		key := slotKey(i, name)
		isSquare := strings.Contains(name, "sq")
		switch a := r.take(key); {
		case a == nil:
			if s.steps > 0 && name != momentumBuffer {
				r.fail(key, "is missing")
			}
		case a.DType() != s.param.DType() || !slices.Equal(a.Shape(), s.param.Shape()):
			r.fail(key, fmt.Sprintf("is %v%v, and its Param %v%v", a.DType(), a.Shape(), s.param.DType(), s.param.Shape()))
		case slices.ContainsFunc(a.Float64s(), func(v float64) bool { return math.IsNaN(v) || isSquare && v < 0 }):
			r.fail(key, "holds NaN or a negative square")
		default:
			s.memory[k] = s.param.ZerosLike()
			s.memory[k].Set(a)
		}
	}
	return s
}

// momentumBuffer is the one memory that exists only under some settings.
const momentumBuffer = "momentum_buffer"
