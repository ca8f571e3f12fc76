package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backtape/backtape/autodiff"
	"github.com/backtape/backtape/examples/internal/cli"
	"github.com/backtape/backtape/examples/internal/digits"
	"github.com/backtape/backtape/nn/data"
)

const terminalWidth, captionWidth, gap = 80, 10, 2

func (n network) describe() string {
	if n.LeNet {
		return "LeNet"
	}
	sizes := fmt.Sprint(slices.Concat([]int{n.Height * n.Width}, n.Hidden, []int{digits.Classes}))
	return "a " + strings.ReplaceAll(strings.Trim(sizes, "[]"), " ", "-") + " sigmoid network"
}

// showExamples draws the first test digits side by side, each with the network's reading of it.
func (n network) showExamples(console cli.Console, test data.Dataset) {
	width := max(len([]rune(n.draw(make([]float32, n.Height*n.Width))[0])), captionWidth)
	shown := test.Subset(firstIndices(min(max(terminalWidth/(width+gap), 1), test.Len())))
	pictures := slices.Collect(slices.Chunk(shown.Inputs.Float32s(), n.Height*n.Width))
	var columns [][]string
	for i, p := range n.Predict(autodiff.NewTape(autodiff.Inference()), n.model, shown.Inputs) {
		caption := fmt.Sprintf("✓ %d (%.2f)", p.Digit, p.Scores[p.Digit])
		if p.Digit != shown.Labels[i] {
			caption = fmt.Sprintf("✗ %d, not %d", p.Digit, shown.Labels[i])
		}
		columns = append(columns, append(n.draw(pictures[i]), strings.Repeat(" ", (width-len([]rune(caption)))/2)+caption))
	}
	printColumns(console, width, columns...)
	console.Printf("\n")
}

// showPicture draws a user's picture as the network sees it, beside each digit's score.
func (n network) showPicture(console cli.Console, name string, input *autodiff.Array) {
	p := n.Predict(autodiff.NewTape(autodiff.Inference()), n.model, input)[0]
	var scores []string
	for digit, score := range p.Scores {
		scores = append(scores, fmt.Sprintf("%d %s %.2f", digit, bar(float64(score), 20), score))
	}
	picture := n.draw(input.Float32s())
	printColumns(console, len([]rune(picture[0])), picture, scores)
	console.Printf("\n%s shows: %d\n", name, p.Digit)
}

func printColumns(console cli.Console, width int, columns ...[]string) {
	var lines []string
	for i, column := range columns {
		for row, text := range column {
			if row == len(lines) {
				lines = append(lines, "")
			}
			lines[row] = fmt.Sprintf("%-*s%s", i*(width+gap), lines[row], text)
		}
	}
	for _, line := range lines {
		console.Printf("%s\n", strings.TrimRight(line, " "))
	}
}

// draw keeps pixels square: a small image gets two shaded characters for each, and a large one two
// pixels to a character, without the outermost, which MNIST leaves empty.
func (n network) draw(pixels []float32) (lines []string) {
	if n.Width <= 14 {
		shades := []string{"  ", "░░", "▒▒", "▓▓", "██"}
		for row := range slices.Chunk(pixels, n.Width) {
			var line strings.Builder
			for _, ink := range row {
				line.WriteString(shades[int(ink*4+0.5)])
			}
			lines = append(lines, line.String())
		}
		return lines
	}
	const margin = 2
	halves := []rune(" ▀▄█")
	inked := func(y, x int) int { return int(pixels[y*n.Width+x] + 0.5) }
	for y := min(margin, n.Height/4); y+1 < n.Height-min(margin, n.Height/4); y += 2 {
		var line []rune
		for x := margin; x < n.Width-margin; x++ {
			line = append(line, halves[inked(y, x)+2*inked(y+1, x)])
		}
		lines = append(lines, string(line))
	}
	return lines
}

func bar(share float64, width int) string {
	filled := min(max(int(share*float64(width)+0.5), 0), width)
	return strings.Repeat("━", filled) + strings.Repeat("·", width-filled)
}
