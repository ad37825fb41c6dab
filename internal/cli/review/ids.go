package review

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// A test run makes few series, so a label that will explode in production shows only by its looks.
var (
	idShapes = []struct {
		name    string
		pattern *regexp.Regexp
	}{
		{"UUIDs", regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)},
		{"email addresses", regexp.MustCompile(`^[^@\s]+@[^@\s]+\.[a-zA-Z]{2,}$`)},
		{"times", regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d`)},
		{"paths with a number or a query", regexp.MustCompile(`^(\w+://[^/]+)?/(.*/)?\d{3,}(/|$)|^(\w+://[^/]+)?/.*\?\w+=`)},
		{"long numbers", regexp.MustCompile(`^([a-zA-Z]+[-_:]?)?\d{6,}$`)},
		{"hashes or random ids", regexp.MustCompile(`(^|[^0-9a-zA-Z])([0-9a-f]{16,}|[0-9A-F]{16,}|[0-7][0-9A-HJKMNP-TV-Z]{25})($|[^0-9a-zA-Z])`)},
	}
	idName = regexp.MustCompile(`(?i)(^|[_.])(user|customer|account|session|request|trace|span|order|transaction|correlation|device)[_.]?(id|uuid)$|^(uuid|email|(client|remote)_(ip|addr|address))$`)
)

const (
	// scannedBytes is how much of the bodies is looked at. Of more, every so many lines are.
	scannedBytes = 2 << 20
	valuesTried  = 20
	maxIDLabels  = 10
)

// IDWarnings names the labels that look like ids, apart from those that the rules remove. It quotes no value.
func IDWarnings(bodies []fetch.Body, target series.Labels, planner *policy.Planner) (warnings []string) {
	type place struct{ label, metric string }
	values := map[place]map[string]bool{}
	var ls series.Labels
	var plan policy.Plan
	for _, body := range bodies {
		lines, stride := 0, 1+len(body.Text)*len(bodies)/scannedBytes
		for line := range scrape.Lines(body.Text) {
			var err error
			if lines++; lines%stride != 0 {
				continue
			}
			// An info metric is the place for an id: it has one series for each thing.
			if ls, err = line.Labels(ls); err != nil || strings.HasSuffix(ls.Metric(), "_info") {
				continue
			}
			planner.Plan(scrape.WithTargetLabels(slices.Clone(ls), target), &plan)
			for _, l := range ls {
				at := place{l.Name, ls.Metric()}
				if plan.DroppedBy != nil || l.Name == series.NameLabel || series.IsBoundLabel(l.Name) || slices.Contains(plan.Hidden, l.Name) || len(values[at]) == valuesTried {
					continue
				}
				if values[at] == nil {
					values[at] = map[string]bool{}
				}
				values[at][l.Value] = true
			}
		}
	}

	metrics, why := map[string][]string{}, map[string]string{}
	for at, seen := range values {
		if reason := looksOf(at.label, seen); reason != "" {
			metrics[at.label], why[at.label] = append(metrics[at.label], at.metric), max(why[at.label], reason)
		}
	}
	for i, label := range slices.Sorted(maps.Keys(metrics)) {
		if i == maxIDLabels {
			return append(warnings, fmt.Sprintf("More labels look like ids: %d.", len(metrics)-i))
		}
		where := slices.Min(metrics[label])
		if len(metrics[label]) > 1 {
			where += " and other metrics"
		}
		warnings = append(warnings, fmt.Sprintf("The label %s of %s looks like an id: %s. Each new value makes new series.", label, where, why[label]))
	}
	return warnings
}

// looksOf says why a label looks like an id, or returns "". One value alone may be a version or a build.
func looksOf(label string, values map[string]bool) string {
	for _, shape := range idShapes {
		fitting := 0
		for value := range values {
			if shape.pattern.MatchString(value) {
				fitting++
			}
		}
		if fitting >= 2 && 2*fitting >= len(values) || fitting >= 5 {
			return "its values are " + shape.name
		}
	}
	if idName.MatchString(label) {
		return "its name says so"
	}
	return ""
}
