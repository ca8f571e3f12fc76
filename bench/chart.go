package main

import (
	"fmt"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// barColors are told apart by readers with any common colour blindness.
var barColors = map[string]color.RGBA{
	ours:       {0x00, 0x72, 0xb2, 0xff},
	"pytorch":  {0xe6, 0x9f, 0x00, 0xff},
	"jax":      {0x00, 0x9e, 0x73, 0xff},
	"gomlx":    {0x88, 0x88, 0x88, 0xff},
	gomlxPlain: {0xcc, 0xcc, 0xcc, 0xff},
}

func writeChart(path string, contestants []contestant, names []string, cases []results) error {
	const barWidth = vg.Length(13)
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.Title.Text = "Speed relative to the fastest peer (higher is better)"
	p.Legend.Top, p.Legend.Padding = true, 5
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 0xe4}
	p.Add(grid)
	for i, c := range contestants {
		speeds := each(cases, func(rs results) float64 { return rs.relativeSpeed(c.name) })
		bars, err := plotter.NewBarChart(plotter.Values(speeds), barWidth)
		if err != nil {
			return err
		}
		bars.Color, bars.LineStyle.Width = barColors[c.name], 0
		bars.Offset = barWidth * vg.Length(2*i-len(contestants)+1) / 2
		p.Add(bars)
		p.Legend.Add(c.name, bars)
		p.Y.Max = max(p.Y.Max, 1.15*slices.Max(speeds))
		if i == 0 {
			labels, err := barLabels(speeds, bars.Offset)
			if err != nil {
				return err
			}
			p.Add(labels)
		}
	}
	p.NominalX(names...)
	p.X.Min, p.X.Max = -0.5, float64(len(names))+0.5 // the legend stands to the right of the bars
	return p.Save(barWidth*vg.Length(7*(len(names)+2)), 300, path)
}

func barLabels(heights []float64, offset vg.Length) (*plotter.Labels, error) {
	var tops plotter.XYLabels
	for i, height := range heights {
		tops.XYs = append(tops.XYs, plotter.XY{X: float64(i), Y: height})
		tops.Labels = append(tops.Labels, fmt.Sprintf("%.1f×", height))
	}
	labels, err := plotter.NewLabels(tops)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: offset, Y: 3}
	for i := range labels.TextStyle {
		labels.TextStyle[i].XAlign = text.XCenter
	}
	return labels, nil
}
