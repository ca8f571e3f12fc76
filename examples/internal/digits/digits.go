// Package digits gives the examples their handwritten digits.
//
// The embedded 8×8 set is from E. Alpaydin and C. Kaynak, "Optical Recognition of Handwritten Digits",
// UCI Machine Learning Repository, CC BY 4.0, in the copy that scikit-learn ships.
package digits

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"fmt"
	"slices"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/nn/data"
)

// Classes is the number of different digits.
const Classes = 10

const side, fullInk, testEvery = 8, 16, 5

//go:embed digits.csv.gz
var embedded []byte

// Load reads the MNIST files in folder or, if that is "", the embedded digits, of which every fifth
// is for the test. Inputs are float32, of shape [examples, 1, height, width], from 0 (paper) to 1 (ink).
// Both sets have Labels, and one-hot Targets.
func Load(folder string) (train, test data.Dataset, err error) {
	if folder == "" {
		train, test, err = loadEmbedded()
	} else {
		train, test, err = data.LoadMNIST(folder, autodiff.Float32)
	}
	if err != nil {
		return train, test, err
	}
	for _, set := range []*data.Dataset{&train, &test} {
		if label := slices.Max(set.Labels); label >= Classes {
			return train, test, fmt.Errorf("%s: the label %d is no digit", folder, label)
		}
		set.Targets = data.OneHot(set.Labels, Classes, autodiff.Float32)
	}
	return train, test, nil
}

func loadEmbedded() (train, test data.Dataset, err error) {
	text, err := gzip.NewReader(bytes.NewReader(embedded))
	if err != nil {
		return train, test, err
	}
	table, err := data.ReadCSV(text, data.NoHeader())
	if err != nil {
		return train, test, err
	}
	cells, err := table.Numbers(autodiff.Float32, table.Columns()...)
	if err != nil {
		return train, test, err
	}
	var pixels []float32
	var labels, trainRows, testRows []int
	for row := range slices.Chunk(cells.Float32s(), side*side+1) {
		for _, ink := range row[:side*side] {
			pixels = append(pixels, ink/fullInk)
		}
		if i := len(labels); (i+1)%testEvery == 0 {
			testRows = append(testRows, i)
		} else {
			trainRows = append(trainRows, i)
		}
		labels = append(labels, int(row[side*side]))
	}
	all := data.Dataset{Inputs: autodiff.NewArray(pixels, len(labels), 1, side, side), Labels: labels}
	return all.Subset(trainRows), all.Subset(testRows), nil
}
