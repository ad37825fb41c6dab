// Package display writes numbers, times and strangers' text for the pages.
package display

import (
	"fmt"
	"html/template"
	"math"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

// Funcs are for the templates.
var Funcs = template.FuncMap{
	"value":    Value,
	"prose":    Prose,
	"count":    terminal.Count[int],
	"total":    terminal.Count[uint64],
	"signed":   terminal.Signed,
	"rate":     rate,
	"share":    share,
	"width":    func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*min(1, fraction(part, whole))) },
	"subject":  Subject,
	"kind":     func(k report.RuleKind) string { return strings.ReplaceAll(string(k), "_", " ") },
	"clock":    func(t time.Time) string { return t.UTC().Format(time.TimeOnly) + " UTC" },
	"date":     func(t time.Time) string { return t.UTC().Format("Jan 2, 15:04:05 UTC") },
	"duration": duration,
}

// duration leaves out the seconds of what took hours.
func duration(d time.Duration) string {
	if d > time.Hour {
		d = d.Round(time.Minute)
	} else if d > 10*time.Second {
		d = d.Round(time.Second)
	}
	return model.Duration(d).String()
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return terminal.Count(int(math.Round(perSecond)))
}

func fraction(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// share says 0% only of nothing, and 100% only of all.
func share(part, whole int) string {
	percentage := 100 * fraction(part, whole)
	switch {
	case percentage > 0 && percentage < 1:
		return "<1%"
	case percentage < 100:
		percentage = min(99, math.Round(percentage))
	}
	return fmt.Sprintf("%.0f%%", percentage)
}

// Subject names a finding's metrics in a few words.
func Subject(metrics []string) string {
	switch len(metrics) {
	case 0:
		return "new metrics"
	case 1:
		return metrics[0]
	}
	return fmt.Sprintf("%s and %s more", metrics[0], terminal.Count(len(metrics)-1))
}
