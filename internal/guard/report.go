package guard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/lookup"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

var _ report.Source = (*Guard)(nil)

func head[T any](all []T, limit int) []T { return all[:min(len(all), limit)] }

// Tenants implements report.Source.
func (g *Guard) Tenants() []report.Tenant {
	var all []report.Tenant
	for _, t := range g.tenants.all() {
		v := t.view()
		total := v.total()
		all = append(all, report.Tenant{
			Tenant: t.name, OfferedSeries: total.OfferedSeries, ForwardedSeries: total.ForwardedSeries,
			SamplesPerSecond: total.SamplesPerSecond, LastSample: v.lastSample(),
			Findings: t.detection.count(report.Open), Contained: t.detection.count(report.Contained),
		})
	}
	slices.SortFunc(all, func(a, b report.Tenant) int {
		return cmp.Or(b.OfferedSeries-a.OfferedSeries, b.ForwardedSeries-a.ForwardedSeries, strings.Compare(a.Tenant, b.Tenant))
	})
	return all
}

// Report implements report.Source.
func (g *Guard) Report(q report.Query) report.Report {
	if t := g.tenants.get(q.Tenant); t != nil {
		return redacted(t, func(v view) report.Report { return v.report(q) })
	}
	return report.Report{
		Tenant: q.Tenant, Team: q.Team, WindowSeconds: g.opts.Window.Seconds(), Exact: !g.tenantsFull() && !g.clusterDown(), Sections: g.sections(q.Tenant),
	}
}

func (g *Guard) sections(tenant string) (names []string) {
	rules := g.currentRules()
	if rules.HasMerges() {
		names = append(names, "merges")
	}
	if on, dryRun := rules.Autopilot(tenant); dryRun {
		names = append(names, "autopilot_dry_run")
	} else if on {
		names = append(names, "autopilot")
	}
	return names
}

// summary is the part of a report that has no list but the findings.
func (v view) summary(q report.Query) report.Report {
	t, total := v.t, v.total()
	var elsewhere []report.Answers
	for _, other := range v.others {
		elsewhere = append(elsewhere, other.Answers)
	}
	return report.Report{
		Tenant: q.Tenant, WindowSeconds: t.guard.opts.Window.Seconds(),
		OfferedSeries: total.OfferedSeries, ForwardedSeries: total.ForwardedSeries,
		SamplesPerSecond: total.SamplesPerSecond, LastSample: v.lastSample(), Sections: t.guard.sections(t.name),
		Exact: v.isExact(), LearningUntil: t.detection.detector.LearningUntil(), Warnings: v.warnings(),
		Findings: t.detection.findings(), Elsewhere: elsewhere,
	}
}

func (v view) report(q report.Query) report.Report {
	if q.Team != nil {
		return v.teamReport(q)
	}
	r := v.summary(q)
	r.Findings = head(r.Findings, q.Limit)
	r.Rules, r.SavedByDryRuns = v.rules(q)
	finds := report.Searcher(q.Search)
	r.Metrics = head(slices.DeleteFunc(v.metrics(), func(m report.Metric) bool { return !finds(m.Name) }), q.Limit)
	if q.BusyRules {
		return r
	}
	for _, d := range v.t.counts.tracker.Drivers(q.Limit) {
		r.Drivers = append(r.Drivers, report.Driver(d))
	}
	return r
}

// Metric implements report.Source.
func (g *Guard) Metric(q report.Query, name string) report.MetricDetail {
	if t := g.tenants.get(q.Tenant); t != nil {
		return redacted(t, func(v view) report.MetricDetail { return v.metric(q, name) })
	}
	return report.MetricDetail{Metric: report.Metric{Name: name}}
}

func (v view) metric(q report.Query, name string) report.MetricDetail {
	t := v.t
	offered, labels := t.counts.tracker.Labels(name, q.Limit)
	d := report.MetricDetail{Metric: v.figures(offered, v.usageOf(name)), Warnings: v.metricWarnings(name)}
	if d.OfferedSeries+d.ForwardedSeries == 0 {
		d.RenamedTo = v.lookup().NewName(series.FromStrings(series.NameLabel, name))
		return d
	}
	// A merges entry may select on a label that all the metric's series share.
	typical := series.FromStrings(series.NameLabel, name)
	for _, l := range labels {
		if l.Values == 1 && len(l.TopValues) == 1 || l.Name == series.BucketLabel && len(l.TopValues) > 0 {
			typical = append(typical, series.Label{Name: l.Name, Value: l.TopValues[0].Value})
		}
	}
	typical.Sort()
	typ := t.merging.Types().Of(t.guard.currentRules(), typical)
	d.Type, d.TypeSource = typ.As.String(), string(typ.Source)

	for _, l := range head(labels, q.Limit) {
		label := report.Label{Name: l.Name, Values: l.Values, SeriesWithout: min(l.SeriesWithout, d.OfferedSeries), Hidden: l.Hidden}
		for _, value := range l.TopValues {
			label.TopValues = append(label.TopValues, report.Value(value))
		}
		d.Labels = append(d.Labels, label)
	}
	return d
}

// Explain implements report.Source.
func (g *Guard) Explain(tenantName, selector string) (report.Explanation, error) {
	ls, err := lookup.Parse(selector)
	if err != nil {
		return report.Explanation{}, err
	}
	isReplica := func(l series.Label) bool { return slices.Contains(g.opts.ReplicaLabels, l.Name) }
	replica := slices.DeleteFunc(slices.Clone(ls), func(l series.Label) bool { return !isReplica(l) })
	ls = slices.DeleteFunc(ls, isReplica)
	t := g.tenants.get(tenantName)
	if t == nil {
		account := g.memory.NewAccount(memory.Series)
		defer account.Close()
		return g.emptyAdmission(tenantName, g.hasher, account).Explain(ls, replica), nil
	}
	return redacted(t, func(v view) report.Explanation { return v.lookup(replica...).Explain(ls) }), nil
}

func (v view) lookup(replica ...series.Label) lookup.Tenant {
	return lookup.Tenant{Tracker: v.t.counts.tracker, Judge: func(ls series.Labels) report.Explanation {
		return v.explainMerging(ls, v.t.admission.Explain(ls, replica))
	}}
}

// RulesStatus implements report.Source.
func (g *Guard) RulesStatus() report.RulesStatus { return g.rules.Load().status }
