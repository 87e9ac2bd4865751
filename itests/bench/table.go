package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

func printHeading(kinds []kind) {
	columns := []string{"Work"}
	for _, k := range kinds {
		columns = append(columns, k.name)
	}
	if len(kinds) > 1 {
		columns = append(columns, "Ratio of the first two")
	}
	fmt.Printf("| %s |\n%s|\n", strings.Join(columns, " | "), strings.Repeat("|---", len(columns)))
}

func printRow(f figure, kinds []kind, samples map[string][]float64) {
	cells := []string{f.name}
	for _, k := range kinds {
		cell := ""
		if len(samples[k.name]) > 0 {
			cell = format(quantile(samples[k.name], 0.5)) + f.unit
		}
		cells = append(cells, cell)
	}
	if len(kinds) > 1 {
		cell := ""
		if first, second := samples[kinds[0].name], samples[kinds[1].name]; len(second) > 0 && quantile(second, 0.5) > 0 {
			cell = fmt.Sprintf("%.3g", quantile(first, 0.5)/quantile(second, 0.5))
		}
		cells = append(cells, cell)
	}
	fmt.Printf("| %s |\n", strings.Join(cells, " | "))
}

func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[min(len(sorted)-1, int(q*float64(len(sorted))))]
}

// format gives three significant digits, with no exponent.
func format(value float64) string {
	if value < 999.5 {
		return fmt.Sprintf("%.3g", value)
	}
	unit := math.Pow(10, math.Floor(math.Log10(value))-2)
	text := fmt.Sprintf("%.0f", math.Round(value/unit)*unit)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
