package nn

import (
	"iter"
	"reflect"

	"github.com/backtape/backtape/autodiff"
)

// Params returns a model's Params, frozen ones too, but not its running statistics.
// A Param that several layers share comes once.
//
// A model is any value. The walk follows pointers, interfaces, struct fields
// (unexported ones too), slices, arrays and maps (in key order), and stops at
// cycles. It cannot see what a function captures, or into a channel.
//
// A Param's key is its path: fields in snake case, indices and map keys as they
// print, joined by dots. An embedded field adds nothing to the path. A [Lister]
// chooses its own keys, and a struct tag changes a field's:
//
//	`nn:"c_attn"`    uses that name
//	`nn:",inline"`   adds nothing to the path
//	`nn:",integer"`  saves the Param as 64-bit integers
//	`nn:"-"`         leaves the field out of every walk
func Params(model any) []*autodiff.Param {
	var params []*autodiff.Param
	for _, p := range NamedParams(model) {
		params = append(params, p)
	}
	return params
}

// NamedParams yields what [Params] returns, each Param with its first key.
func NamedParams(model any) iter.Seq2[string, *autodiff.Param] { return named(model, false) }

// Statistics is NamedParams for a model's running statistics.
func Statistics(model any) iter.Seq2[string, *autodiff.Param] { return named(model, true) }

func named(model any, statistics bool) iter.Seq2[string, *autodiff.Param] {
	return func(yield func(string, *autodiff.Param) bool) {
		seen := map[*autodiff.Param]bool{}
		for _, e := range entriesOf(model) {
			if !seen[e.param] && e.param.IsStatistic() == statistics && !yield(e.key, e.param) {
				return
			}
			seen[e.param] = true
		}
	}
}

// Freeze stops a model's Params and running statistics from changing in training.
// A frozen BatchNorm normalises with its running statistics.
func Freeze(model any) { setFrozen(model, true) }

// Unfreeze lets all of a model's Params and running statistics change in training.
func Unfreeze(model any) { setFrozen(model, false) }

func setFrozen(model any, frozen bool) {
	for _, e := range entriesOf(model) {
		e.param.Frozen = frozen
	}
}

// Copy sets the Params and running statistics of dst to those of src, matching them
// by key. As with [SetState], it changes nothing if it returns an error.
func Copy(dst, src any) error {
	state, err := State(src)
	if err != nil {
		return err
	}
	return SetState(dst, state)
}

// Clone returns an independent model with the same values, ties and frozen Params.
// The two share only functions, channels, fields tagged `nn:"-"`, and pointers to
// what is no Module and holds no Param, such as a logger.
func Clone[Model any](model Model) Model {
	cloner{}.detach(reflect.ValueOf(&model).Elem())
	return model
}

// cloner remembers its copies, which preserves ties and cycles.
type cloner map[reference]reflect.Value

// detach replaces what the settable v refers to with copies.
func (c cloner) detach(v reflect.Value) {
	r, isReference := referenceTo(v)
	switch {
	case opaque(v.Type()) || v.IsZero():
	case isReference && c[r].IsValid():
		v.Set(c[r])
	case isReference:
		c.detachReference(v, r)
	case v.Kind() == reflect.Interface:
		v.Set(c.copyOf(v.Elem()))
	case v.Kind() == reflect.Array:
		c.detachElements(v)
	default:
		for _, field := range fields(v) {
			c.detach(field)
		}
	}
}

func (c cloner) copyOf(v reflect.Value) reflect.Value {
	v = shallowCopy(v)
	c.detach(v)
	return v
}

func (c cloner) detachElements(v reflect.Value) {
	if !opaque(v.Type().Elem()) {
		for i := range v.Len() {
			c.detach(v.Index(i))
		}
	}
}

func (c cloner) detachReference(v reflect.Value, r reference) {
	switch t := v.Type(); {
	case t == paramType:
		c[r] = reflect.ValueOf(v.Interface().(*autodiff.Param).Clone())
	case t.Kind() == reflect.Slice:
		c[r] = reflect.MakeSlice(t, v.Len(), v.Len())
		reflect.Copy(c[r], v)
		c.detachElements(c[r])
	case t.Kind() == reflect.Map:
		c[r] = reflect.MakeMapWithSize(t, v.Len())
		for key, value := range v.Seq2() {
			c[r].SetMapIndex(key, c.copyOf(value))
		}
	case t.Implements(moduleType) || len(entriesOf(v.Interface())) > 0:
		c[r] = shallowCopy(v.Elem()).Addr()
		c.detach(c[r].Elem())
	default:
		c[r] = shallowCopy(v)
	}
	v.Set(c[r])
}
