package policy

import (
	"slices"
	"strconv"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// Plan is what the rules make of one series. The zero Plan is ready for use.
//
// It borrows from the labels that were planned, and its slices are overwritten
// when it is used again. A Plan that is kept keeps the borrowed memory alive.
type Plan struct {
	// DroppedBy is the live rewrite that drops the series. The other fields are
	// then void, except Rewrites and Hidden.
	DroppedBy *Rule
	// Labels is the series after live rewrites and folds. It is the offered
	// slice itself if nothing changed, and unchanged labels keep their Term.
	Labels series.Labels
	// Rewrites holds the live rewrites that changed the series, in order, and then the limits that folded it.
	Rewrites []*Rule
	// Results holds the series after each of Rewrites.
	Results []series.Labels
	// Hidden names the offered labels whose values a live rewrite from a file
	// removed or replaced.
	Hidden []string
	// DryRuns holds the dry-run rewrites that would change the series.
	DryRuns []DryRun
	// Part is that of Labels.
	Part series.Part
	// Budgets holds the value limits in order, then the series limits, dry runs
	// included. The metric "up" has none.
	Budgets []Budget

	clusterLabel string        // if the series has one
	metric       string        // of Labels
	labels       series.Labels // backs Labels and the labels of DryRuns
	values       []string      // backs By and Values of Budgets
}

// DryRun is what would become of a series if one dry-run rewrite were live,
// the live rewrites after it included.
type DryRun struct {
	Rule    *Rule
	Dropped bool
	Labels  series.Labels
}

// Budget is one budget that a series needs room in.
type Budget struct {
	Rule *Rule
	// By and Values hold the series' values of Rule.By and Rule.Labels. For a
	// part of a histogram or summary, that of __name__ is the family's name.
	By, Values []string
	Max        int
}

// Suggestion is a finding's rule, for autopilot to apply.
type Suggestion struct {
	// Name replaces the rule's own. A second rule gets Name + ":2", and so on.
	Name  string
	Rules *Rules
}

// Planner applies the rules of one tenant. It is small, and not safe for concurrent use.
type Planner struct {
	rules  *Rules
	index  *index
	tenant string

	last    *shortlist
	lastKey []byte // the part's kind, then the metric name
	misses  uint64
	// enforcing is true while dry runs are planned as if they were live.
	enforcing bool

	// Scratch space.
	draft   shortlist
	found   []*Rule
	excepts [][]*labels.Matcher
	text    []byte
	editor  editor
}

// For returns a planner for a tenant. Suggestions apply after the files' rules
// and within autopilot's scope, and not at all if autopilot is off. Those that
// drop series apply only with allow_drops.
func (r *Rules) For(tenant string, suggested ...Suggestion) *Planner {
	p := &Planner{rules: r, index: r.common, tenant: tenant}
	if on, _ := r.Autopilot(tenant); !on {
		suggested = nil
	}
	if !r.namedTenants[tenant] && len(suggested) == 0 {
		return p
	}
	applies := func(t tenants) bool { return t.include(tenant) }
	var rules []*Rule
	for _, rule := range r.rules {
		if applies(rule.scope.tenants) {
			rules = append(rules, rule)
		}
	}
	order := len(r.rules)
	for _, s := range suggested {
		for i, rule := range s.Rules.rules {
			name := s.Name
			if i > 0 {
				name += ":" + strconv.Itoa(i+1)
			}
			if applies(rule.scope.tenants) && (r.autopilot.allowDrops || !rule.Drops()) {
				rules = append(rules, r.autopilot.adopt(*rule, name, order))
				order++
			}
		}
	}
	p.index = newIndex(rules, applies)
	return p
}

// adopt narrows a copy of a suggested rule to autopilot's scope.
func (a *autopilot) adopt(rule Rule, name string, order int) *Rule {
	rule.Name, rule.order, rule.Suggested = name, order, true
	rule.DryRun, rule.Notes = rule.DryRun || a.dryRun, a.Notes
	match := &rule.scope.match
	match.names = slices.Concat(match.names, a.scope.match.names)
	match.labels = slices.Concat(match.labels, a.scope.match.labels)
	rule.scope.except = slices.Concat(rule.scope.except, a.scope.except)
	return &rule
}

// Rules returns the tenant's rules in the order of the files, then the
// suggested ones. The caller must not change the slice.
func (p *Planner) Rules() []*Rule { return p.index.rules }

// Plan works out what becomes of a series. It doesn't change ls, and allocates
// only for label values and metric names that it has not met lately.
func (p *Planner) Plan(ls series.Labels, plan *Plan) { p.PlanWithReplica(ls, nil, plan) }

// PlanWithReplica is [Planner.Plan] for a series that came with these replica labels, which ls lacks.
func (p *Planner) PlanWithReplica(ls, replica series.Labels, plan *Plan) {
	plan.DroppedBy, plan.clusterLabel = nil, ""
	if name := p.rules.ClusterLabel(replica); name != "" && ls.Get(name) != "" {
		plan.clusterLabel = name
	}
	plan.Rewrites, plan.Results, plan.Hidden, plan.DryRuns = plan.Rewrites[:0], plan.Results[:0], plan.Hidden[:0], plan.DryRuns[:0]
	plan.Budgets, plan.labels, plan.values = plan.Budgets[:0], plan.labels[:0], plan.values[:0]
	plan.setLabels(ls)

	list := p.shortlistFor(plan.metric, &plan.Part)
	if len(list.rewrites) > 0 {
		p.rewrite(plan)
		if plan.DroppedBy != nil {
			return
		}
		list = p.shortlistFor(plan.metric, &plan.Part)
	}
	p.addBudgets(plan, list.limits)
}

// PlanEnforced is [Planner.PlanWithReplica] as it would be if no rewrite were a dry run.
func (p *Planner) PlanEnforced(ls, replica series.Labels, plan *Plan) {
	p.enforcing = true
	p.PlanWithReplica(ls, replica, plan)
	p.enforcing = false
}

func (p *Planner) isDry(rule *Rule) bool { return rule.DryRun && !p.enforcing }

func (plan *Plan) setLabels(ls series.Labels) {
	plan.Labels, plan.metric, plan.Part = ls, ls.Metric(), series.PartOf(ls)
}

// keep copies a label set into the plan's own buffer.
func (plan *Plan) keep(ls series.Labels) series.Labels {
	start := len(plan.labels)
	plan.labels = append(plan.labels, ls...)
	return slices.Clip(plan.labels[start:])
}
