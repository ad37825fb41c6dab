package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// largest sorts a list by size and then by name, and keeps its first limit items.
func largest[T any](list []T, limit int, key func(T) (size int, name string)) []T {
	slices.SortFunc(list, func(a, b T) int {
		sizeA, nameA := key(a)
		sizeB, nameB := key(b)
		return cmp.Or(sizeB-sizeA, strings.Compare(nameA, nameB))
	})
	return list[:min(limit, len(list))]
}

// Report returns the figures, with lists of at most limit items. Every rule is listed.
func (a *Analysis) Report(limit int) report.Report {
	r := report.Report{
		Tenant: a.opts.Tenant, OfferedSeries: a.offered.Len(), Exact: true, Warnings: a.warnings(),
		Drivers: []report.Driver{}, Rules: []report.Rule{}, Findings: []report.Finding{},
	}
	for _, m := range a.census.metrics {
		r.ForwardedSeries += m.forwarded
		r.Metrics = append(r.Metrics, m.report())
	}
	r.Metrics = largest(r.Metrics, limit, func(m report.Metric) (int, string) { return m.OfferedSeries, m.Name })
	if a.rules != nil {
		r.Rules, r.SavedByDryRuns = a.rules.report(limit)
	}
	slices.SortStableFunc(r.Rules, func(a, b report.Rule) int { return b.SeriesSaved - a.SeriesSaved })
	return r
}

func (m *metric) report() report.Metric {
	return report.Metric{Name: m.name, OfferedSeries: m.offered, ForwardedSeries: m.forwarded}
}

func (a *Analysis) warnings() (warnings []string) {
	if a.repeated > 0 {
		warnings = append(warnings, fmt.Sprintf("Lines that repeat an earlier series, which counts once: %d.", a.repeated))
	}
	if a.rules != nil {
		warnings = append(warnings, a.rules.warnings()...)
	}
	if others := len(a.opts.Rules.All()) - len(a.planner.Rules()); others > 0 {
		warnings = append(warnings, fmt.Sprintf("Rules left out because they are for other tenants (see --tenant): %d.", others))
	}
	return warnings
}

// Exceeded names the limits, other than dry runs, that refused or folded a series.
func (a *Analysis) Exceeded() (limits []string) {
	for _, rule := range a.planner.Rules() {
		if !rule.DryRun && a.rules.exceeded[rule.Name] {
			limits = append(limits, rule.Name)
		}
	}
	return limits
}

// WidestLabels returns, for each of the metrics, up to limit of its labels that
// have several values, those with most first.
func (a *Analysis) WidestLabels(metrics []report.Metric, limit int) map[string][]report.Label {
	widest := map[string][]report.Label{}
	for _, m := range metrics {
		widest[m.Name] = nil
	}
	for _, l := range a.census.labels {
		if labels, wanted := widest[l.metric.name]; wanted && l.values > 1 {
			widest[l.metric.name] = append(labels, report.Label{Name: l.name, Values: l.values})
		}
	}
	for name, labels := range widest {
		widest[name] = largest(labels, limit, byValues)
	}
	return widest
}

func byValues(l report.Label) (int, string) { return l.Values, l.Name }

// Metric describes the metric of [Options].
func (a *Analysis) Metric(limit int) report.MetricDetail {
	detail := report.MetricDetail{Metric: report.Metric{Name: a.opts.Metric}, Labels: []report.Label{}}
	if m := a.census.metrics[a.opts.Metric]; m != nil {
		detail.Metric = m.report()
	}
	for name, l := range a.detail.labels {
		values := []report.Value{}
		if !l.hidden {
			for value, n := range l.series {
				values = append(values, report.Value{Value: value, Series: n})
			}
		}
		detail.Labels = append(detail.Labels, report.Label{
			Name: name, Values: len(l.series), SeriesWithout: a.detail.seriesWithout(l), Hidden: l.hidden,
			TopValues: largest(values, limit, func(v report.Value) (int, string) { return v.Series, v.Value }),
		})
	}
	detail.Labels = largest(detail.Labels, limit, byValues)
	return detail
}

// ParseLabels reads target labels, each written as name=value.
func ParseLabels(pairs []string) (series.Labels, error) {
	var ls series.Labels
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case name == "" || value == "" || name == series.NameLabel:
			return nil, fmt.Errorf("%q is not a label such as job=api", pair)
		case strings.HasPrefix(value, `"`) || strings.TrimSpace(name) != name:
			return nil, fmt.Errorf("write %q without quotes or spaces, as in job=api", pair)
		case ls.Get(name) != "":
			return nil, fmt.Errorf("the label %q is given twice", name)
		}
		ls = append(ls, series.Label{Name: name, Value: value})
	}
	return ls, nil
}
