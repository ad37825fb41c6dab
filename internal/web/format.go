package web

import (
	"fmt"
	"html/template"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

var templateFuncs = template.FuncMap{
	"value":    func(s string) string { return visible(s, 200) },
	"prose":    func(s string) string { return visible(s, 4000) },
	"count":    terminal.Count[int],
	"total":    terminal.Count[uint64],
	"rate":     rate,
	"share":    share,
	"width":    func(part, whole int) percent { return percent(100 * min(1, fraction(part, whole))) },
	"fullness": fullness,
	"subject":  subject,
	"kind":     func(k report.RuleKind) string { return strings.ReplaceAll(string(k), "_", " ") },
	"clock":    func(t time.Time) string { return t.UTC().Format(time.TimeOnly) + " UTC" },
	"date":     func(t time.Time) string { return t.UTC().Format("Jan 2, 15:04:05 UTC") },
	"duration": func(d time.Duration) string { return model.Duration(d).String() },
}

// visible spells out what would not show or would disturb its neighbours, such
// as terminal escapes and changes of writing direction, and cuts what is too
// long to read. Markup is the templates' concern.
func visible(s string, maxRunes int) string { return terminal.Escape(terminal.Shorten(s, maxRunes)) }

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return terminal.Count(int(math.Round(perSecond)))
}

// compact is for the round numbers of an axis.
func compact(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%gM", float64(n)/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%gk", float64(n)/1e3)
	}
	return strconv.Itoa(n)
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

const roomy = "fine"

// fullness is a budget's style, at the levels of the shipped alerts.
func fullness(b report.Budget) string {
	switch {
	case b.Used >= b.Max:
		return "bad"
	case fraction(b.Used, b.Max) >= 0.8:
		return "warn"
	}
	return roomy
}

// subject names a finding's metrics in a few words.
func subject(metrics []string) string {
	switch len(metrics) {
	case 0:
		return "new metrics"
	case 1:
		return metrics[0]
	}
	return fmt.Sprintf("%s and %s more", metrics[0], terminal.Count(len(metrics)-1))
}
