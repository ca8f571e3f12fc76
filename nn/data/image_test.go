package data_test

import (
	"bytes"
	"image"
	"image/color"
	"image/png"
	"strings"
	"testing"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/data"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestFromImages(t *testing.T) {
	whole := image.NewNRGBA(image.Rect(-4, 3, 0, 5))
	whole.Set(-3, 4, color.NRGBA{R: 255, A: 255})
	whole.Set(-2, 4, color.NRGBA{B: 255, A: 51})
	part := whole.SubImage(image.Rect(-3, 4, 0, 5)) // red, faint blue, transparent
	for options, want := range map[data.ImageOptions]*autodiff.Array{
		{}:                        autodiff.NewArray([]float64{1, 0.8, 1, 0, 0.8, 1, 0, 1, 1}, 1, 3, 1, 3),
		{Background: color.Black}: autodiff.NewArray([]float64{1, 0, 0, 0, 0, 0, 0, 0.2, 0}, 1, 3, 1, 3),
		{Grey: true}:              autodiff.NewArray([]float64{0.299, 0.8228, 1}, 1, 1, 1, 3),
	} {
		got, err := data.FromImages(f64, options, part)
		must(t, err)
		same(t, want, got, cmpopts.EquateApprox(0, 1e-12))
	}
	_, err := data.FromImages(f32, data.ImageOptions{}, whole, part)
	failsWith(t, err, "image 1 is 3×1 but the first is 4×2")
	_, err = data.FromImages(f32, data.ImageOptions{Width: 3}, whole)
	failsWith(t, err, "Width and Height")
}

func TestShrinkingAverages(t *testing.T) {
	stripes := image.NewGray(image.Rect(10, 10, 74, 74))
	for i := 0; i < len(stripes.Pix); i += 2 {
		stripes.Pix[i] = 255
	}
	transparent := image.NewNRGBA(image.Rect(0, 0, 5, 5))
	got, err := data.FromImages(f32, data.ImageOptions{Grey: true, Width: 2, Height: 1}, stripes, transparent)
	must(t, err)
	same(t, autodiff.NewArray([]float32{0.5, 0.5, 1, 1}, 2, 1, 1, 2), got, cmpopts.EquateApprox(0, 0.01))
}

func TestReadImage(t *testing.T) {
	want := &image.Gray{Pix: []byte{0, 200}, Stride: 2, Rect: image.Rect(0, 0, 2, 1)}
	var file bytes.Buffer
	must(t, png.Encode(&file, want))
	got, err := data.ReadImage(&file)
	must(t, err)
	same[image.Image](t, want, got)

	_, err = data.ReadImage(strings.NewReader("GIF89a\x00\x70\x00\x70\x00\x00\x00"))
	failsWith(t, err, "28672×28672")
	_, err = data.ReadImage(strings.NewReader("text"))
	failsWith(t, err, "not a PNG")
}
