package guard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

var _ report.Source = (*Guard)(nil)

func head[T any](all []T, limit int) []T { return all[:min(len(all), limit)] }

func matchesSearch(name, search string) bool {
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

// figures joins the estimate of offered series with what is counted exactly. Where
// the exact count says more, it wins: a reader would take a difference for a loss.
func (t *tenant) figures(offered int, usage admission.Usage) report.Metric {
	withinError := offered < usage.Forwarded && offered*100 >= usage.Forwarded*97
	forgotten := offered < usage.Forwarded && t.countsAreNew.Load()
	if usage.Unaltered || withinError || forgotten {
		offered = usage.Forwarded
	}
	return report.Metric{
		Name: usage.Name, OfferedSeries: offered, ForwardedSeries: usage.Forwarded,
		SamplesPerSecond: usage.SamplesPerTick / t.guard.tickLength().Seconds(),
	}
}

// total leaves out, as metrics does, the quantiles that have a place but that the merger drops.
func (t *tenant) total() report.Metric {
	usage := t.totalUsage()
	for _, dropped := range t.mergingStatus().Unmergeable {
		usage = without(usage, dropped)
	}
	return t.figures(t.tracker.Total(), usage)
}

func without(usage admission.Usage, dropped int) admission.Usage {
	usage.Forwarded = max(0, usage.Forwarded-dropped)
	return usage
}

// metrics returns every metric, largest first.
func (t *tenant) metrics() []report.Metric {
	counts, usages := t.tracker.Metrics(), t.usages()
	for name, dropped := range t.mergingStatus().Unmergeable {
		usages[name] = without(usages[name], dropped)
	}
	all := make([]report.Metric, 0, len(counts))
	for _, m := range counts {
		usage := usages[m.Name]
		usage.Name = m.Name
		all = append(all, t.figures(m.Series, usage))
		delete(usages, m.Name)
	}
	for _, usage := range usages {
		all = append(all, t.figures(0, usage))
	}
	all = slices.DeleteFunc(all, func(m report.Metric) bool { return m.OfferedSeries+m.ForwardedSeries == 0 })
	slices.SortFunc(all, func(a, b report.Metric) int {
		if order := cmp.Or(b.OfferedSeries-a.OfferedSeries, b.ForwardedSeries-a.ForwardedSeries); order != 0 {
			return order
		}
		return strings.Compare(a.Name, b.Name)
	})
	return all
}

// Tenants implements report.Source.
func (g *Guard) Tenants() []report.Tenant {
	var all []report.Tenant
	for _, t := range g.allTenants() {
		total := t.total()
		all = append(all, report.Tenant{
			Tenant: t.name, OfferedSeries: total.OfferedSeries, ForwardedSeries: total.ForwardedSeries,
			SamplesPerSecond: total.SamplesPerSecond, Findings: len(t.detector.Findings()),
		})
	}
	slices.SortFunc(all, func(a, b report.Tenant) int {
		return cmp.Or(b.OfferedSeries-a.OfferedSeries, b.ForwardedSeries-a.ForwardedSeries, strings.Compare(a.Tenant, b.Tenant))
	})
	return all
}

// Report implements report.Source.
func (g *Guard) Report(q report.Query) report.Report {
	r := report.Report{Tenant: q.Tenant, WindowSeconds: g.opts.Window.Seconds(), Exact: !g.tenantsFull() && !g.clusterDown()}
	t := g.tenant(q.Tenant)
	if t == nil {
		return r
	}
	total, merging := t.total(), t.mergingStatus()
	r.OfferedSeries, r.ForwardedSeries = total.OfferedSeries, total.ForwardedSeries
	r.Exact = t.ledger.Health().Exact && !g.clusterDown()
	var elsewhere []admission.RuleTotals
	for _, s := range t.peers.all() {
		r.Exact, elsewhere = r.Exact && s.Exact, append(elsewhere, s.Rules...)
	}
	r.LearningUntil, r.Warnings = t.detector.LearningUntil(), t.warnings()
	r.Metrics = head(slices.DeleteFunc(t.metrics(), func(m report.Metric) bool { return !matchesSearch(m.Name, q.Search) }), q.Limit)
	for _, d := range t.tracker.Drivers(q.Limit) {
		r.Drivers = append(r.Drivers, report.Driver(d))
	}
	r.Rules = t.ledger.Rules(q, elsewhere)
	for i := range r.Rules {
		r.Rules[i].SeriesSaved += merging.Saved[r.Rules[i].Name]
	}
	slices.SortStableFunc(r.Rules, func(a, b report.Rule) int { return b.SeriesSaved - a.SeriesSaved })
	if !q.BusyRules {
		r.Rules = head(r.Rules, q.Limit)
	}
	r.Findings = head(t.findings(), q.Limit)
	return r
}

// Metric implements report.Source.
func (g *Guard) Metric(q report.Query, name string) report.MetricDetail {
	t := g.tenant(q.Tenant)
	if t == nil {
		return report.MetricDetail{Metric: report.Metric{Name: name}}
	}
	offered, labels := t.tracker.Labels(name, q.Limit)
	merging := t.mergingStatus()
	d := report.MetricDetail{Metric: t.figures(offered, without(t.usageOf(name), merging.Unmergeable[name])), Warnings: merging.Warnings[name]}
	if d.OfferedSeries+d.ForwardedSeries == 0 {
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
	as, source := t.types.Of(g.currentRules(), typical)
	d.Type, d.TypeSource = as.String(), source

	for _, l := range head(labels, q.Limit) {
		label := report.Label{Name: l.Name, Values: l.Values, SeriesWithout: min(l.SeriesWithout, d.OfferedSeries), Hidden: l.Hidden}
		for _, v := range l.TopValues {
			label.TopValues = append(label.TopValues, report.Value(v))
		}
		d.Labels = append(d.Labels, label)
	}
	return d
}

// History implements report.Source.
func (g *Guard) History(q report.Query) report.History {
	t := g.tenant(q.Tenant)
	if t == nil {
		return report.History{}
	}
	return t.history.report(q, t.detector.Findings())
}

// Explain implements report.Source.
func (g *Guard) Explain(tenantName, selector string) (report.Explanation, error) {
	ls, err := policy.ParseSeries(selector)
	if err != nil {
		return report.Explanation{}, err
	}
	ls = slices.DeleteFunc(ls, func(l series.Label) bool { return slices.Contains(g.opts.ReplicaLabels, l.Name) })
	t := g.tenant(tenantName)
	if t == nil {
		account := g.memory.NewAccount(memory.Series)
		defer account.Close()
		ledger, rules := admission.New(admission.Options{Hasher: g.hasher, Series: account, Cache: account}), g.currentRules()
		ledger.SetRules(rules.For(tenantName), rules.Digest())
		return ledger.Explain(ls), nil
	}
	e := t.ledger.Explain(ls)
	if as, err := policy.ParseSeries(e.As); err == nil && e.Verdict == report.Merged &&
		series.PartOf(as).Kind == series.Quantile && t.mergingStatus().Unmergeable[as.Metric()] > 0 {
		e.Verdict, e.As = report.Dropped, ""
		e.Reason = "Under the rules it has the same labels as another series, and quantiles can't be merged. The summary's _sum and _count are."
	}
	if !e.Seen {
		_, labels := t.tracker.Labels(ls.Metric(), 0)
		for _, l := range labels {
			e.UsualLabels = append(e.UsualLabels, series.QuoteName(l.Name))
		}
		if slices.Sort(e.UsualLabels); len(labels) > 0 {
			e.Reason += " Series of this metric usually have the labels " + strings.Join(e.UsualLabels, ", ") + "."
		}
	}
	return e, nil
}

// RulesStatus implements report.Source.
func (g *Guard) RulesStatus() report.RulesStatus {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.status
}
