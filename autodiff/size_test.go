package autodiff

import (
	"reflect"
	"testing"
)

// The compiler keeps a struct in registers only up to four fields.
func TestScalarsStaySmall(t *testing.T) {
	for _, kind := range []reflect.Type{reflect.TypeFor[scalarNode](), reflect.TypeFor[Scalar]()} {
		if kind.Size() > 32 || kind.NumField() > 4 {
			t.Errorf("%v has %d bytes in %d fields", kind, kind.Size(), kind.NumField())
		}
	}
}
