package guard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/stage"
)

// view is a tenant as its readers see it: what this guard has counted, with what the
// others have. It copies figures from each part in turn, and holds no lock in between.
type view struct {
	t       *tenant
	others  []stage.Summary
	merging stage.MergingStatus
}

func (t *tenant) view() view { return view{t, t.Peers.Summaries(), t.Aggregator.Status()} }

// figures joins the estimate of offered series with what is counted exactly. Where
// the exact count says more, it wins: a reader would take a difference for a loss.
func (v view) figures(offered int, usage admission.Usage) report.Metric {
	withinError := offered < usage.Forwarded && offered*100 >= usage.Forwarded*97
	forgotten := offered < usage.Forwarded && v.t.clock.Tick() < v.t.counts.wholeAt
	if usage.Unaltered || withinError || forgotten {
		offered = usage.Forwarded
	}
	return report.Metric{
		Name: usage.Name, OfferedSeries: offered, ForwardedSeries: usage.Forwarded,
		SamplesPerSecond: usage.SamplesPerTick / v.t.guard.tickLength().Seconds(),
	}
}

// joinUsage adds what another guard has seen of a metric. Forwarded series are the same at all.
func joinUsage(own, other admission.Usage) admission.Usage {
	own.SamplesPerTick += other.SamplesPerTick
	own.Unaltered = own.Unaltered && other.Unaltered
	return own
}

// lessWithheld leaves out the series that have a place, but that the aggregator withholds.
func lessWithheld(usage admission.Usage, dropped int) admission.Usage {
	usage.Forwarded = max(0, usage.Forwarded-dropped)
	return usage
}

func (v view) total() report.Metric {
	usage := v.t.admission.Total()
	for _, other := range v.others {
		usage = joinUsage(usage, other.Total)
	}
	for _, dropped := range v.merging.Withheld {
		usage = lessWithheld(usage, dropped)
	}
	return v.figures(v.t.counts.tracker.Total(), usage)
}

func (v view) usageOf(name string) admission.Usage {
	usage := v.t.admission.Metric(name)
	for _, s := range v.others {
		for _, other := range s.Metrics {
			if other.Name == name {
				usage = joinUsage(usage, other)
			}
		}
	}
	return lessWithheld(usage, v.merging.Withheld[name])
}

func (v view) usages() map[string]admission.Usage {
	own := v.t.admission.Metrics()
	all := make(map[string]admission.Usage, len(own))
	for _, usage := range own {
		all[usage.Name] = usage
	}
	for _, s := range v.others {
		for _, other := range s.Metrics {
			usage := all[other.Name]
			usage.Name = other.Name
			all[other.Name] = joinUsage(usage, other)
		}
	}
	for name, dropped := range v.merging.Withheld {
		all[name] = lessWithheld(all[name], dropped)
	}
	return all
}

// metrics returns every metric, largest first.
func (v view) metrics() []report.Metric {
	counts, usages := v.t.counts.tracker.Metrics(), v.usages()
	all := make([]report.Metric, 0, len(counts))
	for _, m := range counts {
		usage := usages[m.Name]
		usage.Name = m.Name
		if usage.Forwarded == 0 {
			// In a flood of names, admission leaves the smallest out of its list.
			usage.Forwarded = max(0, v.t.admission.Forwarded(m.Name)-v.merging.Withheld[m.Name])
		}
		all = append(all, v.figures(m.Series, usage))
		delete(usages, m.Name)
	}
	for _, usage := range usages {
		all = append(all, v.figures(0, usage))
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

// rules returns what each rule has done, the one that saves most first, and what all dry runs would save together.
func (v view) rules(q report.Query) (rules []report.Rule, savedByDryRuns int) {
	var elsewhere []*rulestats.Totals
	for _, s := range v.others {
		elsewhere = append(elsewhere, s.Rules...)
	}
	rules, savedByDryRuns = v.t.admission.Rules(q, elsewhere, v.merging.Saved)
	slices.SortStableFunc(rules, func(a, b report.Rule) int { return b.SeriesSaved - a.SeriesSaved })
	if q.BusyRules {
		return rules, savedByDryRuns
	}
	return v.withDoubts(head(rules, q.Limit)), savedByDryRuns
}

// isExact reports whether every guard tracks all the series that it forwards.
func (v view) isExact() bool {
	inexact := func(s stage.Summary) bool { return !s.Exact }
	return v.t.admission.Health().Exact && !v.t.guard.clusterDown() && !slices.ContainsFunc(v.others, inexact)
}

func (v view) lastSample() time.Time {
	last := v.t.lastSample.Load()
	for _, other := range v.others {
		last = max(last, other.LastSample)
	}
	if last == 0 {
		return time.Time{}
	}
	return time.UnixMilli(last).UTC()
}
