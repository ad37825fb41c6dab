package ownmetrics

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
)

// The greatest number of series in each family, across all tenants.
const (
	maxTenants  = 1000
	maxMetrics  = 100
	maxTeams    = 200
	maxBudgets  = 200
	maxRules    = 500
	maxFindings = 100
)

const (
	// maxReports bounds the work of a scrape, and listRoom the length of all the
	// lists that it reads: with many tenants, each list is short.
	maxReports = 2000
	listRoom   = 10_000
)

var (
	tenantCount     = describe("tenants", "Tenants that the guard knows.")
	offeredSeries   = describe("offered_series", "Series that arrived within the window, estimated.", "tenant")
	forwardedSeries = describe("forwarded_series", "Series that were sent on within the window.", "tenant")
	metricOffered   = describe("metric_offered_series", "Offered series of the largest metrics, estimated.", "tenant", "metric")
	teamOffered     = describe("team_offered_series", "Offered series of the largest teams.", "tenant", "team")
	teamForwarded   = describe("team_forwarded_series", "Forwarded series of the largest teams.", "tenant", "team")
	teamRefused     = describe("team_refused_series", "Series of the largest teams that a limit has no room for.", "tenant", "team")
	lastSample      = describe("last_sample_timestamp_seconds", "When a tenant's last sample arrived.", "tenant")
	dryRunsSaved    = describe("dry_runs_series_saved", "Series that all dry runs together would keep from the storage.", "tenant")
	seriesSaved     = describe("rule_series_saved", "Series that a rule keeps from the storage or, in a dry run, would.", "tenant", "rule", "dry_run")
	finding         = describe("finding", "1 for each explosion that is open or contained.", "tenant", "id", "team", "metric", "label", "source_job", "source_namespace")
	contained       = describe("finding_contained", "1 while rules hold the forwarded series of an explosion, and 0 while it is open.", "tenant", "id")
)

// collectTenants takes tenants largest first.
func collectTenants(out sink, source report.Source, tenants []report.Tenant) {
	out.gauge(tenantCount, float64(len(tenants)))
	for _, t := range tenants[:min(len(tenants), maxTenants)] {
		out.gauge(offeredSeries, float64(t.OfferedSeries), t.Tenant)
		out.gauge(forwardedSeries, float64(t.ForwardedSeries), t.Tenant)
		if !t.LastSample.IsZero() {
			out.gauge(lastSample, float64(t.LastSample.Unix()), t.Tenant)
		}
	}

	metrics := ranking[report.Metric]{size: maxMetrics}
	teams := ranking[report.Team]{size: maxTeams}
	budgets := newBudgets()
	rules := ranking[report.Rule]{size: maxRules}
	findings := ranking[report.Finding]{size: maxFindings}
	tenants = tenants[:min(len(tenants), maxReports)]
	limit := min(maxBudgets, listRoom/max(1, len(tenants)))
	for _, t := range tenants {
		r := source.Report(report.Query{Tenant: t.Tenant, Limit: limit, BusyRules: true})
		for _, m := range r.Metrics {
			metrics.add(t.Tenant, m, float64(m.OfferedSeries))
		}
		for _, team := range source.Teams(report.Query{Tenant: t.Tenant, Limit: limit}) {
			teams.add(t.Tenant, team, float64(team.OfferedSeries))
		}
		for _, f := range r.Findings {
			// The open ones come first, since they page.
			score := float64(max(f.SeriesNow-f.SeriesBefore, 1))
			if f.State == report.Contained {
				score = -1 / score
			}
			findings.add(t.Tenant, f, score)
		}
		for _, rule := range r.Rules {
			rules.add(t.Tenant, rule, float64(rule.SeriesSaved))
			budgets.add(t.Tenant, rule)
		}
		if slices.ContainsFunc(r.Rules, func(rule report.Rule) bool { return rule.DryRun }) {
			out.gauge(dryRunsSaved, float64(r.SavedByDryRuns), t.Tenant)
		}
	}

	for _, m := range metrics.top() {
		out.gauge(metricOffered, float64(m.item.OfferedSeries), m.tenant, m.item.Name)
	}
	for _, t := range teams.top() {
		out.gauge(teamOffered, float64(t.item.OfferedSeries), t.tenant, t.item.Team)
		out.gauge(teamForwarded, float64(t.item.ForwardedSeries), t.tenant, t.item.Team)
		out.gauge(teamRefused, float64(t.item.RefusedSeries), t.tenant, t.item.Team)
	}
	budgets.collect(out)
	for _, r := range rules.top() {
		out.gauge(seriesSaved, float64(r.item.SeriesSaved), r.tenant, r.item.Name, strconv.FormatBool(r.item.DryRun))
	}
	for _, ranked := range findings.top() {
		f, team, isContained := ranked.item, "", 0.0
		if f.Team != nil {
			team = *f.Team
		}
		if f.State == report.Contained {
			isContained = 1
		}
		out.gauge(finding, 1, ranked.tenant, f.ID, team, f.FirstMetric, strings.Join(f.FirstLabels, ","), f.SourceJob, f.SourceNamespace)
		out.gauge(contained, isContained, ranked.tenant, f.ID)
	}
}

// A ranking keeps the items with the highest scores; of equals, the earliest.
type ranking[T any] struct {
	size  int
	items []ranked[T]
	// cut is true once items has been cut to size: items[size-1] is then the score to beat.
	cut bool
}

type ranked[T any] struct {
	tenant string
	item   T
	score  float64
}

func (r *ranking[T]) add(tenant string, item T, score float64) {
	if r.cut && score <= r.items[r.size-1].score {
		return
	}
	r.items = append(r.items, ranked[T]{tenant, item, score})
	if len(r.items) == 2*r.size {
		r.items, r.cut = r.top(), true
	}
}

func (r *ranking[T]) top() []ranked[T] {
	slices.SortStableFunc(r.items, func(a, b ranked[T]) int { return cmp.Compare(b.score, a.score) })
	return r.items[:min(len(r.items), r.size)]
}
