// Package textreport lays out reports for a terminal. The figures of a running
// guard and those of an offline analysis look the same.
package textreport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/cli/analyze"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

const (
	// maxNameLength is above any sane metric name, and keeps an insane one from stretching its table.
	maxNameLength  = 120
	maxValueLength = 40
	nearlyFull     = 0.8
)

func text(title string) terminal.Column   { return terminal.Column{Title: title} }
func number(title string) terminal.Column { return terminal.Column{Title: title, Number: true} }
func name(s string) string                { return terminal.Abridge(s, maxNameLength) }
func count(n int) string                  { return terminal.Count(n) }

// Report prints a report. widest holds labels to show beside each metric, and may be nil.
func Report(p *terminal.Printer, r report.Report, widest map[string][]report.Label) {
	Headline(p, r)
	for _, f := range r.Findings {
		finding(p, f)
	}
	metrics(p, r, widest)
	drivers(p, r.Drivers)
	rules(p, r.Rules)
	refusals(p, r.Refusals)
}

// Headline prints a report's totals and warnings.
func Headline(p *terminal.Printer, r report.Report) {
	headline := totals(r.OfferedSeries, r.ForwardedSeries)
	if r.WindowSeconds > 0 {
		headline += " in the last " + window(r.WindowSeconds)
	}
	if r.Team != nil {
		headline = fmt.Sprintf("Team %s: %s, %s refused", value(*r.Team), headline, count(r.RefusedSeries))
	}
	if r.Tenant != "" {
		headline = fmt.Sprintf("Tenant %q: %s", r.Tenant, headline)
	}
	p.Line(terminal.Bold, "%s", headline)
	if r.OfferedSeries == 0 && r.Team == nil && r.Delivery == "" {
		p.Line(terminal.Plain, "Nothing has arrived for this tenant. Senders write to /api/v1/write on the guard's write listener.")
	}
	if !r.LearningUntil.IsZero() {
		p.Line(terminal.Faint, "Still learning what is normal, until %s.", clock(r.LearningUntil))
	}
	warnings(p, r.Warnings)
}

func totals(offered, forwarded int) string {
	return fmt.Sprintf("%s series offered, %s forwarded", count(offered), count(forwarded))
}

func warnings(p *terminal.Printer, sentences []string) {
	for _, sentence := range sentences {
		p.Line(terminal.Warning, "Warning: %s", sentence)
	}
}

func finding(p *terminal.Printer, f report.Finding) {
	p.Blank()
	if f.State == report.Contained {
		p.Line(terminal.Good, "Finding %s, contained: %s", f.ID, f.Summary)
		p.Line(terminal.Plain, "Held by %s. The storage gets %s of its %s series.",
			cmp.Or(strings.Join(f.HeldBy, ", "), "the rules"), count(f.ForwardedNow), count(f.SeriesNow))
	} else {
		p.Line(terminal.Bad, "Finding %s: %s", f.ID, f.Summary)
	}
	if f.Team != nil {
		p.Line(terminal.Plain, "Team: %s", teamName(*f.Team))
	}
	if !f.AsOf.IsZero() && time.Since(f.AsOf) > 2*time.Minute {
		p.Line(terminal.Warning, "These figures are from %s.", clock(f.AsOf))
	}
	for _, label := range slices.Sorted(maps.Keys(f.Examples)) {
		var quoted []string
		for _, example := range f.Examples[label] {
			quoted = append(quoted, value(example))
		}
		if len(quoted) > 0 {
			p.Line(terminal.Plain, "Examples of %s: %s", name(label), strings.Join(quoted, ", "))
		}
	}
	// One that only a general limit holds still needs its own rule.
	isLoaded := slices.ContainsFunc(f.HeldBy, func(name string) bool { return strings.Contains(f.Rule, "- name: "+name+"\n") })
	if f.Rule == "" || isLoaded && !f.Autopilot {
		return
	}
	if f.Autopilot {
		f.Rule = cmp.Or(f.AutopilotRule, f.Rule)
		p.Line(terminal.Good, "Autopilot is applying this rule:")
	} else {
		if f.Effect != "" {
			p.Line(terminal.Plain, "%s", f.Effect)
		}
		p.Line(terminal.Plain, "This rule would leave about %s series:", count(f.SeriesAfter))
	}
	p.Blank()
	for line := range strings.SplitSeq(strings.TrimRight(f.Rule, "\n"), "\n") {
		p.Line(terminal.Plain, "    %s", line)
	}
}

// value leaves to the printer what would not show.
func value(v string) string { return `"` + quoting.Replace(terminal.Abridge(v, maxValueLength)) + `"` }

var quoting = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func metrics(p *terminal.Printer, r report.Report, widest map[string][]report.Label) {
	var rows []terminal.Row
	for _, m := range r.Metrics {
		var labels []string
		for _, l := range widest[m.Name] {
			labels = append(labels, fmt.Sprintf("%s (%s)", terminal.Shorten(l.Name, maxValueLength), count(l.Values)))
		}
		// A metric's estimate can lie a little above that of the total.
		share := fmt.Sprintf("%.1f%%", 100*float64(m.OfferedSeries)/float64(max(r.OfferedSeries, m.OfferedSeries, 1)))
		perSecond := ""
		if r.WindowSeconds > 0 {
			perSecond = rate(m.SamplesPerSecond)
		}
		rows = append(rows, terminal.Row{Cells: []string{
			name(m.Name), count(m.OfferedSeries), share, count(m.ForwardedSeries), perSecond, strings.Join(labels, ", "),
		}})
	}
	p.Table([]terminal.Column{
		text("METRIC"), number("OFFERED"), number("SHARE"), number("FORWARDED"), number("SAMPLES/S"), text("LABELS WITH MOST VALUES"),
	}, rows)
}

func drivers(p *terminal.Printer, drivers []report.Driver) {
	var rows []terminal.Row
	for _, d := range drivers {
		rows = append(rows, terminal.Row{Cells: []string{name(d.Label), name(d.Metric), count(d.NewValues)}})
	}
	p.Table([]terminal.Column{text("GROWING LABEL"), text("OF METRIC"), number("NEW VALUES")}, rows)
}

func rules(p *terminal.Printer, rules []report.Rule) {
	var rows []terminal.Row
	for _, r := range rules {
		kind := strings.ReplaceAll(string(r.Kind), "_", " ")
		if r.DryRun {
			kind += ", dry run"
		}
		row := terminal.Row{Cells: []string{
			r.Name, kind, count(r.MatchedSeries), count(r.SeriesSaved), terminal.Count(r.DroppedSamples), terminal.Count(r.MergedSamples), "",
		}}
		if len(r.Budgets) > 0 {
			row.Cells[len(row.Cells)-1], row.Style = budget(r.Budgets[0], r.DryRun)
		}
		rows = append(rows, row)
	}
	p.Table([]terminal.Column{
		text("RULE"), text("KIND"), number("MATCHED"), number("SERIES SAVED"), number("SAMPLES DROPPED"), number("MERGED"), text("FULLEST BUDGET"),
	}, rows)
	for _, r := range rules {
		if len(r.SummedGauges) > 0 {
			p.Line(terminal.Plain, "%s adds up these gauges, unless `merges` says max or min: %s", r.Name, strings.Join(r.SummedGauges, ", "))
		}
		if len(r.GuessedTypes) > 0 {
			p.Line(terminal.Plain, "%s guesses the types of these, which have no metadata: %s", r.Name, strings.Join(r.GuessedTypes, ", "))
		}
	}
}

func budget(b report.Budget, dryRun bool) (string, terminal.Style) {
	words := []string{count(b.Used), "of", count(b.Max)}
	for _, label := range slices.Sorted(maps.Keys(b.By)) {
		if label == series.NameLabel {
			words = append(words, name(b.By[label]))
		} else {
			words = append(words, label+"="+value(b.By[label]))
		}
	}
	if b.Refused > 0 {
		words = append(words, "("+count(b.Refused)+" refused)")
	}
	style := terminal.Plain
	if b.Used >= b.Max && !dryRun {
		style = terminal.Bad
	} else if float64(b.Used) >= nearlyFull*float64(b.Max) {
		style = terminal.Warning
	}
	return strings.Join(words, " "), style
}

// Tenants prints the tenants, if there are several.
func Tenants(p *terminal.Printer, tenants []report.Tenant) {
	if len(tenants) < 2 {
		return
	}
	var rows []terminal.Row
	for _, t := range tenants {
		row := terminal.Row{Cells: []string{
			strconv.Quote(name(t.Tenant)), count(t.OfferedSeries), count(t.ForwardedSeries), rate(t.SamplesPerSecond), count(t.Findings),
		}}
		if t.Findings > 0 {
			row.Style = terminal.Bad
		}
		rows = append(rows, row)
	}
	p.Table([]terminal.Column{text("TENANT"), number("OFFERED"), number("FORWARDED"), number("SAMPLES/S"), number("FINDINGS")}, rows)
}

// Growth prints what has grown since a baseline.
func Growth(p *terminal.Printer, c analyze.Comparison) {
	c.Total.Metric = "all metrics"
	var rows []terminal.Row
	for _, change := range append([]analyze.Change{c.Total}, c.Metrics...) {
		rows = append(rows, terminal.Row{Cells: []string{name(change.Metric), count(change.Before), count(change.Now), change.Percent()}})
	}
	p.Table([]terminal.Column{text("GROWTH"), number("BASELINE"), number("NOW"), number("CHANGE")}, rows)
}
