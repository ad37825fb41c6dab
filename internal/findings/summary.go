package findings

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// report returns the finding as its readers see it.
func (f *finding) report(tenants []quoted) report.Finding {
	if f.rule == "" {
		f.rule = f.suggest(tenants)
	}
	r := report.Finding{
		ID:              f.ID,
		Metrics:         f.metrics(),
		Labels:          append([]string{}, f.Labels...),
		Scope:           f.scope(),
		Since:           f.Since,
		SeriesNow:       f.SeriesNow,
		Examples:        maps.Clone(f.Examples),
		Rule:            f.rule,
		Lossless:        f.isLossless(),
		SourceJob:       only(f.scopeValues(jobLabel)),
		SourceNamespace: only(f.scopeValues(namespaceLabel)),
	}
	r.SeriesBefore, r.SeriesAfter = f.totals()
	if n := f.Names; n != nil {
		r.SourceJob, r.SourceNamespace = n.Job, n.Namespace
		if !n.Hidden {
			r.Examples[series.NameLabel] = n.Metrics[:min(len(n.Metrics), maxExamples)]
		}
	}
	r.Summary = f.summary(&r)
	return r
}

func (f *finding) summary(r *report.Finding) string {
	var cause string
	switch {
	case f.Names != nil:
		cause = "because new names keep appearing"
	case len(f.Labels) == 0:
		cause = "though no label keeps gaining values"
	default:
		cause = "because of " + inWords(printable(f.Labels))
	}
	if terms := f.scopeTerms(); len(terms) > 0 {
		cause += ", only where " + inWords(terms)
	}
	return message.NewPrinter(language.English).Sprintf("%s grew from %d to %d series since %s, %s.",
		f.subject(r.Metrics), r.SeriesBefore, r.SeriesNow, r.Since.Format("15:04 MST"), cause)
}

func (f *finding) subject(metrics []string) string {
	const spelledOut = 3
	switch {
	case f.Names != nil && f.Names.Stem != "":
		return "Metrics named " + printable([]string{f.Names.Stem})[0] + "*"
	case f.Names != nil:
		return "Metrics named like " + printable(metrics)[0]
	case len(metrics) > spelledOut:
		return fmt.Sprintf("%s and %d other metrics", printable(metrics[:1])[0], len(metrics)-1)
	}
	return inWords(printable(metrics))
}

// printable quotes the names that hold control characters or the like.
func printable(names []string) []string {
	shown := make([]string, len(names))
	for i, name := range names {
		if shown[i] = strconv.Quote(name); shown[i] == `"`+name+`"` {
			shown[i] = name
		}
	}
	return shown
}

func inWords(items []string) string {
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}
