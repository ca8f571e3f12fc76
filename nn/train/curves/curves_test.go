package curves_test

import (
	"bytes"
	"fmt"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtape/backtape/nn/train"
	"github.com/backtape/backtape/nn/train/curves"
)

var history = train.History{
	{Number: 1, Steps: 100, Loss: 0.9, ValidationLoss: 0.5, Accuracy: 0.85},
	{Number: 2, Steps: 200, Loss: 0.4, ValidationLoss: 0.35, Accuracy: 0.91},
	{Number: 3, Steps: 300, Loss: 0.25, ValidationLoss: math.Inf(1), Accuracy: 0.93},
	{Number: 4, Steps: 400, Loss: 0.2, ValidationLoss: 0.3, Accuracy: 0.935},
}

func ExampleWrite() {
	var svg strings.Builder
	err := curves.Write(&svg, "svg", history)
	fmt.Println(strings.Contains(svg.String(), "Validation accuracy"), err)
	// Output: true <nil>
}

func TestOnlyWhatWasMeasuredIsDrawn(t *testing.T) {
	var svg strings.Builder
	err := curves.Write(&svg, "svg", train.History{{Steps: 5, Loss: 1, ValidationLoss: math.NaN(), Accuracy: math.NaN()}})
	if text := svg.String(); err != nil || !strings.Contains(text, "training") || strings.Contains(text, "alidation") || strings.Contains(text, "NaN") {
		t.Errorf("%v:\n%s", err, text)
	}
}

func TestSave(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loss.PNG")
	if err := curves.Save(path, history); err != nil {
		t.Fatal(err)
	}
	if curves.Save(path, nil) == nil || curves.Save(path+".txt", history) == nil {
		t.Error("an empty history or an unknown format was taken")
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if picture, err := png.DecodeConfig(bytes.NewReader(content)); err != nil || picture.Width < 2*picture.Height {
		t.Errorf("want a PNG of two panels: %+v, %v", picture, err)
	}
}
