package nn

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/backtape/backtape/autodiff"
)

// Mismatch lists the keys on which stored values and a model disagree. It is the
// error of a load that is not [Partial]; get it with errors.As.
type Mismatch struct {
	Missing   []string // in the model only
	Extra     []string // in the stored values only
	Misshapen []Misshapen
}

// Misshapen is a key whose stored shape is not the model's.
type Misshapen struct {
	Key           string
	Stored, Model []int
}

func (m *Mismatch) Error() string {
	var misshapen, parts []string
	for _, s := range m.Misshapen {
		misshapen = append(misshapen, fmt.Sprintf("%s (stored %v, model %v)", s.Key, s.Stored, s.Model))
	}
	for i, keys := range [][]string{m.Missing, m.Extra, misshapen} {
		if len(keys) > 0 {
			parts = append(parts, [...]string{"missing", "extra", "misshapen"}[i]+" keys: "+strings.Join(keys, ", "))
		}
	}
	return "the stored values do not fit the model: " + strings.Join(parts, "; ") + m.advice()
}

// advice names the option that the usual two mistakes need.
func (m *Mismatch) advice() string {
	if len(m.Missing) == 0 {
		if len(m.Misshapen) == 0 {
			return ""
		}
		return "; if that is meant, as for a new head, pass Partial"
	}
	extra := map[string]bool{}
	for _, key := range m.Extra {
		extra[key] = true
	}
	for _, key := range m.Extra {
		prefix, ok := strings.CutSuffix(key, "."+m.Missing[0])
		if ok && !slices.ContainsFunc(m.Missing, func(key string) bool { return !extra[prefix+"."+key] }) {
			return fmt.Sprintf("; the missing keys are all under %q, which Prefix can select", prefix)
		}
	}
	return ""
}

// keyedEntries is entriesOf for the functions that need each key to mean one Param.
func keyedEntries(model any) (entries []entry, err error) {
	if err := autodiff.Try(func() {
		entries = entriesOf(model)
		for _, e := range entries {
			e.param.Size() // refuses a zero value
		}
	}); err != nil {
		return nil, err
	}
	owners := map[string]*autodiff.Param{}
	for _, e := range entries {
		if other, taken := owners[e.key]; taken && other != e.param {
			return nil, fmt.Errorf("two Params have the key %q; rename one with a struct tag such as `nn:\"name\"`", e.key)
		}
		owners[e.key] = e.param
	}
	return entries, nil
}

// State returns a copy of a model's Params and running statistics, by key. A tied
// Param is under each of its keys. It is an error if two Params have one key.
func State(model any) (map[string]*autodiff.Array, error) {
	entries, err := keyedEntries(model)
	if err != nil {
		return nil, err
	}
	return stateOf(entries), nil
}

func stateOf(entries []entry) map[string]*autodiff.Array {
	state, copies := map[string]*autodiff.Array{}, map[*autodiff.Param]*autodiff.Array{}
	for _, e := range entries {
		if copies[e.param] == nil {
			copies[e.param] = e.param.Array()
		}
		state[e.key] = copies[e.param]
	}
	return state
}

// SetState sets a model's Params and running statistics from values by key,
// converted to each Param's type. It checks everything first, and changes nothing
// if it returns an error; keys that do not fit give a [*Mismatch]. A tied Param
// needs only one of its keys, and several must agree. It takes Partial and Prefix.
func SetState(model any, state map[string]*autodiff.Array, options ...Option) error {
	c := config{}.with("Load", options, "Partial", "Prefix")
	entries, err := keyedEntries(model)
	if err != nil {
		return err
	}
	for i, e := range entries {
		entries[i].key = place{key: c.prefix}.child(e.key).key
	}
	fitting, mismatch := match(entries, state, c.prefix)
	if c.skipped != nil {
		*c.skipped = *mismatch
	}
	if len(mismatch.Missing)+len(mismatch.Extra)+len(mismatch.Misshapen) > 0 && (!c.partial || len(fitting) == 0) {
		return mismatch
	}
	values, keys := map[*autodiff.Param]*autodiff.Array{}, map[*autodiff.Param]string{}
	for _, e := range fitting {
		value, err := convert(state[e.key], e.param.DType())
		if err != nil {
			return fmt.Errorf("key %s: %w", e.key, err)
		}
		if other, tied := values[e.param]; tied && !sameValues(other, value) {
			return fmt.Errorf("the keys %s and %s are one tied Param in the model, but their stored values differ", keys[e.param], e.key)
		}
		values[e.param], keys[e.param] = value, e.key
	}
	for p, value := range values {
		p.Set(value)
	}
	return nil
}

// match returns the entries that have a stored value of their shape, and what is wrong with the rest.
func match(entries []entry, state map[string]*autodiff.Array, prefix string) (fitting []entry, m *Mismatch) {
	m = new(Mismatch)
	known, stored := map[string]bool{}, map[*autodiff.Param]bool{}
	for _, e := range entries {
		known[e.key] = true
		if value := state[e.key]; value != nil {
			if stored[e.param] = true; slices.Equal(value.Shape(), e.param.Shape()) {
				fitting = append(fitting, e)
			} else {
				m.Misshapen = append(m.Misshapen, Misshapen{e.key, value.Shape(), e.param.Shape()})
			}
		}
	}
	for _, e := range entries {
		if !stored[e.param] {
			m.Missing = append(m.Missing, e.key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(state)) {
		if !known[key] && (prefix == "" || strings.HasPrefix(key, prefix+".")) {
			m.Extra = append(m.Extra, key)
		}
	}
	return fitting, m
}

func convert(a *autodiff.Array, dtype autodiff.DType) (*autodiff.Array, error) {
	if a.DType() == dtype {
		return a, nil
	}
	overflows := func(v float64) bool { return !math.IsInf(v, 0) && math.IsInf(float64(float32(v)), 0) }
	if dtype == autodiff.Float32 && slices.ContainsFunc(a.Float64s(), overflows) {
		return nil, errors.New("a stored value is too large for the model's float32")
	}
	return a.Cast(dtype), nil
}

func sameValues(a, b *autodiff.Array) bool {
	return a == b || slices.Compare(a.Float64s(), b.Float64s()) == 0 // Compare holds NaN equal to itself
}
