package alerts

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/util/strutil"
	"github.com/zeebo/xxh3"

	"github.com/cardguard/cardguard/internal/report"
)

const (
	findingAlert = "CardguardExplosion"
	budgetAlert  = "CardguardBudgetNearlyFull"

	nearlyFullPercent = 80

	// How many alerts of each name are sent.
	maxPerTenant = 20
	maxInAll     = 200

	maxLabelBytes = 200
	maxTextBytes  = 2 << 10
	maxRuleBytes  = 16 << 10

	// reportLimit must cover a tenant's rules, as a report cuts all its lists alike.
	reportLimit = 2000
)

// A candidate is an alert that may be cut for want of room.
type candidate struct {
	alert model.Alert
	// weight orders a tenant's alerts, and place is the outcome of that.
	weight float64
	place  int
}

// gather returns what is firing. Labels hold nothing that tells one guard from
// another, so that Alertmanager takes the alerts of a cluster for one.
func (n *Notifier) gather(now time.Time) []model.Alert {
	var findings, budgets, conflicts []candidate
	for _, t := range n.source.Tenants() {
		r := n.source.Report(report.Query{Tenant: t.Tenant, Limit: reportLimit, BusyRules: true})
		findings = withTenant(findings, n.findingsOf(t.Tenant, r))
		budgets = withTenant(budgets, n.budgetsOf(t.Tenant, r))
		conflicts = withTenant(conflicts, n.conflictsOf(t.Tenant))
	}
	var firing []model.Alert
	for _, c := range slices.Concat(findings, budgets, conflicts) {
		c.alert.StartsAt, c.alert.EndsAt = notAfter(c.alert.StartsAt, now), now.Add(n.lifetime)
		firing = append(firing, c.alert)
	}
	return firing
}

// withTenant adds one tenant's candidates. Every tenant's first alert comes before
// any tenant's second, so that one tenant's flood can't silence another.
func withTenant(all, own []candidate) []candidate {
	if len(own) == 0 {
		return all
	}
	own = best(own, maxPerTenant)
	for i := range own {
		own[i].place = i
	}
	return best(append(all, own...), maxInAll)
}

func best(candidates []candidate, n int) []candidate {
	slices.SortFunc(candidates, func(a, b candidate) int {
		if order := cmp.Or(cmp.Compare(a.place, b.place), cmp.Compare(b.weight, a.weight)); order != 0 {
			return order
		}
		// Equals are cut alike in every round and at every guard.
		return cmp.Compare(a.alert.Labels.FastFingerprint(), b.alert.Labels.FastFingerprint())
	})
	return candidates[:min(len(candidates), n)]
}

func (n *Notifier) findingsOf(tenant string, r report.Report) []candidate {
	var found []candidate
	for _, f := range r.Findings {
		if f.State == report.Contained {
			continue
		}
		// The metrics and labels of an open finding can change, so they are annotations.
		a := n.newAlert(findingAlert, tenant, f.Summary, "finding", url.Values{"id": {f.ID}})
		a.StartsAt = f.Since
		set(a.Labels, "id", f.ID, maxLabelBytes)
		set(a.Labels, "source_job", f.SourceJob, maxLabelBytes)
		set(a.Labels, "source_namespace", f.SourceNamespace, maxLabelBytes)
		if f.Team != nil {
			set(a.Labels, "team", *f.Team, maxLabelBytes)
		}
		set(a.Annotations, "effect", f.Effect, maxTextBytes)
		set(a.Annotations, "metrics", strings.Join(f.Metrics, ", "), maxTextBytes)
		set(a.Annotations, "labels", strings.Join(f.Labels, ", "), maxTextBytes)
		set(a.Annotations, "scope", f.Scope, maxTextBytes)
		// Part of a rule could be pasted, and would do something else.
		if len(f.Rule) > maxRuleBytes {
			f.Rule = "# This rule is too long for an alert. Copy it from the finding's page.\n"
		}
		set(a.Annotations, "rule", f.Rule, maxRuleBytes)
		if f.Autopilot {
			a.Annotations["autopilot"] = "Autopilot is applying a rule, which has not contained it yet."
		}
		found = append(found, candidate{alert: a, weight: float64(f.SeriesNow - f.SeriesBefore)})
	}
	return found
}

func (n *Notifier) budgetsOf(tenant string, r report.Report) []candidate {
	var found []candidate
	for _, rule := range r.Rules {
		for _, b := range rule.Budgets {
			// A maximum of 0 is a ban, which is full on purpose. A rollout overlaps old and new targets only briefly.
			if rule.DryRun || b.Max <= 0 || float64(b.Used-b.Starting)*100 < float64(b.Max)*nearlyFullPercent {
				continue
			}
			by := labels.FromMap(b.By).String()
			a := n.newAlert(budgetAlert, tenant, budgetSummary(rule, b, by), "rules", url.Values{})
			set(a.Labels, "rule", rule.Name, maxLabelBytes)
			set(a.Labels, "budget", by[1:len(by)-1], maxLabelBytes)
			for _, name := range slices.Sorted(maps.Keys(b.By)) {
				set(a.Labels, routingLabel(name, a.Labels), b.By[name], maxLabelBytes)
			}
			set(a.Annotations, "owner", b.Owner, maxLabelBytes)
			set(a.Annotations, "description", b.Description, maxTextBytes)
			if !b.Expires.IsZero() {
				set(a.Annotations, "expires", b.Expires.Format(time.RFC3339), maxLabelBytes)
			}
			found = append(found, candidate{alert: a, weight: float64(b.Used+b.Refused) / float64(b.Max)})
		}
	}
	return found
}

// routingLabel returns a name for a budget's `by` label that every Alertmanager takes, and that the alert doesn't have.
func routingLabel(name string, taken model.LabelSet) model.LabelName {
	if name == model.MetricNameLabel {
		name = "metric"
	}
	label := model.LabelName(strutil.SanitizeFullLabelName(name))
	for label == "tenant" || taken[label] != "" {
		label = model.ExportedLabelPrefix + label
	}
	return label
}

func budgetSummary(rule report.Rule, b report.Budget, by string) string {
	unit := "series"
	if rule.Kind == report.ValueLimit {
		unit = "values"
	}
	summary := fmt.Sprintf("Limit %q holds %d of %d %s", rule.Name, b.Used, b.Max, unit)
	if len(b.By) > 0 {
		summary += " for " + by
	}
	if b.Refused > 0 {
		return summary + fmt.Sprintf(": it has had no room for %d series.", b.Refused)
	}
	if b.Used >= b.Max {
		return summary + ": it is full, and admits no new " + unit + "."
	}
	return summary + "."
}

func (n *Notifier) newAlert(name model.LabelValue, tenant, summary, page string, query url.Values) model.Alert {
	a := model.Alert{
		Labels:      model.LabelSet{model.AlertNameLabel: name, "severity": "warning"},
		Annotations: model.LabelSet{},
	}
	set(a.Labels, "tenant", tenant, maxLabelBytes)
	set(a.Annotations, "summary", summary, maxTextBytes)
	if n.pages != nil {
		query.Set("tenant", tenant)
		link := n.pages.JoinPath(page)
		link.RawQuery = query.Encode()
		a.GeneratorURL = link.String()
		a.Annotations["link"] = model.LabelValue(a.GeneratorURL)
	}
	return a
}

// set leaves out an empty value. One that is too long or not UTF-8 is cut and
// ends in a hash of the whole, so that two alerts stay two.
func set(to model.LabelSet, name model.LabelName, value string, maxBytes int) {
	if len(value) > maxBytes || !utf8.ValidString(value) {
		suffix := fmt.Sprintf("…%016x", xxh3.HashString(value))
		value = strings.ToValidUTF8(value[:min(len(value), maxBytes-len(suffix))], "?") + suffix
	}
	if value != "" {
		to[name] = model.LabelValue(value)
	}
}
