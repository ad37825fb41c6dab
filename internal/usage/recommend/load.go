package recommend

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// loader takes sampled series through the rules in force.
type loader struct {
	tenant Tenant
	// others applies the user's own rewrites, and all the recommended ones too. Each is nil where it would add nothing.
	others, all *policy.Planner
	// enforced names the recommended rules that are live.
	enforced map[string]bool
	// limited holds the labels that limits count by.
	limited usage.LabelSet

	plan, fullPlan policy.Plan
}

func newLoader(tenant Tenant) *loader {
	l := &loader{tenant: tenant, enforced: map[string]bool{}}
	isRecommended := func(r *policy.Rule) bool { return strings.HasPrefix(r.Name, namePrefix) }
	isIdle := func(r *policy.Rule) bool { return r.Kind != policy.Rewrite || r.DryRun }
	for _, rule := range tenant.Rules.For(tenant.Name).Rules() {
		switch {
		case rule.Kind != policy.Rewrite:
			names := slices.Concat(rule.By, rule.Labels)
			for _, m := range slices.Concat(append(rule.Spec().Except, rule.Spec().Match)...) {
				names = append(names, m.Name)
			}
			l.limited = l.limited.Union(usage.LabelsNamed(names...))
		case rule.DryRun:
		case isRecommended(rule):
			l.enforced[rule.Name] = true
		case l.others == nil:
			l.others = tenant.Rules.Without(func(r *policy.Rule) bool { return isIdle(r) || isRecommended(r) }).For(tenant.Name)
		}
	}
	if len(l.enforced) > 0 {
		l.all = tenant.Rules.Without(isIdle).For(tenant.Name)
	}
	return l
}

// rewritten returns a series as a planner leaves it, or nil if it is dropped.
func rewritten(planner *policy.Planner, ls series.Labels, plan *policy.Plan) series.Labels {
	if planner == nil {
		return ls
	}
	if planner.Plan(ls, plan); plan.DroppedBy != nil {
		return nil
	}
	return plan.Labels
}

func (l *loader) load(m inventory.Metric) *table {
	t := &table{name: m.Name, family: m.Name, share: m.Share, names: map[string]bool{}}
	index := map[uint64]int32{}
	number := func(ls series.Labels) []int32 {
		numbers := make([]int32, len(ls))
		for i, label := range ls {
			label.Term = l.tenant.Hasher.TermOf(&label)
			n, ok := index[label.Term]
			if !ok {
				n, index[label.Term] = int32(len(t.labels)), int32(len(t.labels))
				t.labels, t.names[label.Name] = append(t.labels, label), true
			}
			numbers[i] = n
		}
		return numbers
	}
	sampled := 0
	for offered := range m.Series() {
		sampled++
		ls := rewritten(l.others, offered, &l.plan)
		if t.rewritten = t.rewritten || len(l.plan.Rewrites) > 0; ls == nil {
			t.someDropped = true
			continue
		}
		t.family = series.PartOf(offered).Family
		r, stored := row{labels: number(ls)}, ls
		if l.all != nil {
			stored = rewritten(l.all, offered, &l.fullPlan)
		}
		switch r.team = stored.Get(l.tenant.TeamLabel); {
		case !l.tenant.Secret || len(stored) == len(ls):
			r.visible = r.labels
		case stored != nil:
			r.visible = number(stored)
		}
		t.rows = append(t.rows, r)
	}
	if l.tenant.Offered != nil {
		if offered := l.tenant.Offered(m); sampled > 0 && offered > sampled {
			t.share = float64(sampled) / float64(offered)
		}
	}
	return t
}

// survey is what holds across a tenant's metrics.
type survey struct {
	// names holds those of the metrics, and labels those of all their labels.
	names, labels map[string]bool
	// renamed holds the metrics that a rewrite renames series from or to. They are left alone.
	renamed map[string]bool
	// shared holds the labels that are never merged away. They cost little or nothing,
	// and may be all that tells a series from one that another guard writes.
	shared usage.LabelSet
	// onUp holds the labels of "up".
	onUp map[series.Label]bool
}

// perTarget names labels that tell targets apart, even where only one target was seen.
var perTarget = []string{"instance", "pod", "pod_name", "kubernetes_pod_name", "node", "host", "hostname", "service_instance_id"}

func (l *loader) survey() survey {
	s := survey{names: map[string]bool{}, labels: map[string]bool{}, renamed: map[string]bool{}, onUp: map[series.Label]bool{}}
	var constant series.Labels
	first := true
	for _, m := range l.tenant.Metrics {
		s.names[m.Name] = true
		for offered := range m.Series() {
			ls := rewritten(l.others, offered, &l.plan)
			if ls == nil {
				continue
			}
			if name := ls.Metric(); name != m.Name {
				s.renamed[name], s.renamed[m.Name] = true, true
			} else if name == "up" {
				for _, label := range ls {
					s.onUp[series.Label{Name: label.Name, Value: label.Value}] = true
				}
			}
			for _, label := range ls {
				s.labels[label.Name] = true
			}
			if first {
				constant, first = slices.Clone(ls), false
			}
			constant = slices.DeleteFunc(constant, func(c series.Label) bool { return ls.Get(c.Name) != c.Value })
		}
	}
	names := []string{"job", "cluster"}
	for _, label := range constant {
		if !slices.Contains(perTarget, label.Name) {
			names = append(names, label.Name)
		}
	}
	s.shared = usage.LabelsNamed(names...)
	return s
}

// upHasAll reports whether "up" has every value that a metric has for a label.
func (s survey) upHasAll(t *table, name string) bool {
	return !slices.ContainsFunc(t.labels, func(l series.Label) bool {
		return l.Name == name && !s.onUp[series.Label{Name: l.Name, Value: l.Value}]
	})
}
