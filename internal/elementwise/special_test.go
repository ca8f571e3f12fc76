package elementwise

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// The expected values are mpmath's, computed to 60 digits.
func TestCornersKeepTheirDigits(t *testing.T) {
	for _, c := range []struct {
		f          Func
		x, y, want float64
	}{
		{Sin, 925515306.8978163, 0, -1.0870424511351042e-16},
		{Sin, 3.141592653589793, 0, 1.2246467991473532e-16},
		{Cos, 563416747700.2246, 0, 1.5011223641895818e-17},
		{Cos, -1.5707963267948966, 0, 6.123233995736766e-17},
		{Tan, 925515306.8978163, 0, -1.0870424511351042e-16},
		{Tan, 1.5707963267948966, 0, 1.633123935319537e+16},
		{Tan, 1e+300, 0, 1.4214488238747245},
		{Exp, 709.7, 0, 1.6549840276802644e+308},
		{Expm1, 709.782712893384, 0, 1.7976931348622732e+308},
		{Log, 1e-310, 0, -713.8013788281542},
		{Lgamma, 1e-310, 0, 713.8013788281542},
		{Asin, 0.9999999999, 0, 1.5707821846586878},
		{Acos, 0.9999999999, 0, 1.4142136208911564e-05},
		{Sinh, -710.3, 0, -1.507788755590971e+308},
		{Cosh, 710.3, 0, 1.507788755590971e+308},
		{Polygamma, 0.25, 0, -4.2274535333762655},
		{Polygamma, -2.25, 0, 4.158583564657972},
		{Polygamma, 10000000000.0, 0, 23.025850929890456},
		{Polygamma, 0.25, 1, 17.19732915450711},
		{Polygamma, -2.25, 2, 123.89694977406016},
		{Polygamma, 30, 5, 1.0726994936161623e-06},
	} {
		if got := c.f.Eval(c.x, c.y); !cmp.Equal(got, c.want, cmpopts.EquateApprox(4*0x1p-52, 0)) {
			t.Errorf("%v(%v, %v) = %v, want %v", c.f, c.x, c.y, got, c.want)
		}
	}
}
