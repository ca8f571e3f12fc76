package digits_test

import (
	"image"
	"image/color"
	"image/draw"
	"testing"

	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// cross draws a plus sign of 60 by 100 pixels.
func cross(bounds image.Rectangle, at image.Point, pen, paper color.Color) image.Image {
	picture := image.NewNRGBA(bounds)
	draw.Draw(picture, bounds, image.NewUniform(paper), image.Point{}, draw.Src)
	for _, stroke := range []image.Rectangle{image.Rect(0, 45, 60, 55), image.Rect(25, 0, 35, 100)} {
		draw.Draw(picture, stroke.Add(at), image.NewUniform(pen), image.Point{}, draw.Src)
	}
	return picture
}

func TestInputIgnoresPlaceAndColour(t *testing.T) {
	square := image.Rect(0, 0, 120, 120)
	for _, design := range []digits.Design{{Height: 8, Width: 8}, {Height: 28, Width: 28}} {
		want, err := design.Input(cross(square, image.Pt(30, 10), color.Black, color.White))
		if err != nil {
			t.Fatal(err)
		}
		if middle := design.Width / 2; want.At(0, 0, middle, middle) < 0.9 || want.At(0, 0, 0, 0) != 0 {
			t.Errorf("the ink is not in the middle:\n%v", want)
		}
		for name, picture := range map[string]image.Image{
			"light on dark":        cross(square, image.Pt(30, 10), color.White, color.Black),
			"blue on grey":         cross(square, image.Pt(30, 10), color.RGBA{B: 200, A: 255}, color.Gray{Y: 110}),
			"white on transparent": cross(square, image.Pt(30, 10), color.White, color.Transparent),
			"black on transparent": cross(square, image.Pt(30, 10), color.Black, color.Transparent),
			"in a corner":          cross(image.Rect(-5, 7, 700, 300), image.Pt(640, 200), color.Black, color.White),
		} {
			got, err := design.Input(picture)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want.Float32s(), got.Float32s(), cmpopts.EquateApprox(0, 0.01)); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
		if _, err := design.Input(image.NewGray(square)); err == nil {
			t.Error("read a blank picture")
		}
	}
}
