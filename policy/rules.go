// Package policy reads rules files, and works out what they make of a series:
// whether it is dropped, what its labels become, and which budgets it needs room
// in. It keeps no counts, so the server, dry runs and offline analysis all get
// their answers from the same [Planner.Plan].
package policy

import (
	"slices"

	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/series"
)

// Overflow replaces the label values that a fold has no room for.
const Overflow = "__overflow__"

// Kind says what a rule does.
type Kind uint8

// The kinds of rule.
const (
	Rewrite Kind = iota
	SeriesLimit
	ValueLimit
)

// Rule is one rewrite or limit. It never changes once loaded.
type Rule struct {
	Name string
	Kind Kind
	// DryRun is true if the rule only reports what it would do.
	DryRun bool
	// Fold is true for a value limit with "overflow: fold".
	Fold bool
	// Suggested is true for a rule that autopilot applies.
	Suggested bool
	// By names the labels whose values each get a budget. Labels names those
	// whose values a value limit counts.
	By, Labels []string
	// Rollouts is how many times in a window the place of an ended target's series
	// may pass to a new target's. It is zero for a rewrite.
	Rollouts int
	Notes

	at          position
	scopeDigest uint64
	order       int // rises along Planner.Rules
	scope       scope

	drop       bool
	dropLabels []string
	keepLabels []string // with those that always stay
	steps      []*step
	readsBound bool // a step reads le or quantile, and so may keep it under another name

	max       int
	overrides []override
}

// override replaces a limit's maximum for some of its budgets.
type override struct {
	Notes
	at      position
	match   selector
	tenants tenants
	max     int
}

// MergeAs says how the sources of a merged series are combined.
type MergeAs uint8

// The ways to merge.
const (
	AsCounter MergeAs = iota
	AsSum
	AsMin
	AsMax
)

var mergeAsNames = []string{AsCounter: "counter", AsSum: "sum", AsMin: "min", AsMax: "max"}

// String returns the word that a rules file uses.
func (as MergeAs) String() string { return mergeAsNames[as] }

type merge struct {
	Notes
	at    position
	match selector
	as    MergeAs
}

type autopilot struct {
	Notes
	at         position
	scope      scope
	dryRun     bool
	allowDrops bool
}

// Rules is the content of a set of rules files. It is safe for concurrent use.
type Rules struct {
	files, filesWithEntries []string
	rules                   []*Rule
	byName                  map[string]*Rule
	merges                  []merge
	autopilot               *autopilot

	mentions      []mention
	expiries      []expiry
	replicaLabels []string
	clusterLabel  string

	digest, rewritesDigest uint64

	// byMetric finds the rules that can only match certain metric names.
	byMetric map[string][]*Rule
	// namedTenants holds the tenants that some rule or override lists. All others share common.
	namedTenants map[string]bool
	common       *index
	memos        *memos
}

// mention is a place where a file names a label.
type mention struct {
	label string
	at    position
}

// Files returns the names of the files that the rules came from.
func (r *Rules) Files() []string { return r.files }

// All returns the rewrites and limits of every tenant, in the order of the files.
func (r *Rules) All() []*Rule { return r.rules }

// Digest identifies what the rules say. File names, comments and layout don't enter it.
func (r *Rules) Digest() uint64 { return r.digest }

// RewritesDigest is like [Rules.Digest], for the rewrites that are not dry runs.
func (r *Rules) RewritesDigest() uint64 { return r.rewritesDigest }

// Autopilot reports whether autopilot is on for a tenant, and whether as a dry run.
func (r *Rules) Autopilot(tenant string) (on, dryRun bool) {
	if r.autopilot == nil || !r.autopilot.scope.tenants.include(tenant) {
		return false, false
	}
	return true, r.autopilot.dryRun
}

// AutopilotMayDrop reports whether autopilot also applies the suggested rules that [Rule.Drops].
func (r *Rules) AutopilotMayDrop() bool { return r.autopilot != nil && r.autopilot.allowDrops }

// HasMerges reports whether any file has a "merges" section.
func (r *Rules) HasMerges() bool { return len(r.merges) > 0 }

// MergeAs returns what the first matching entry under "merges" says, if there is one.
func (r *Rules) MergeAs(ls series.Labels) (MergeAs, bool) {
	for i := range r.merges {
		m := &r.merges[i]
		if m.match.acceptsName(ls.Metric(), series.Part{}) && matchAll(m.match.labels, ls) {
			return m.as, true
		}
	}
	return 0, false
}

// Without returns the rules less some of the rewrites and limits.
func (r *Rules) Without(leaveOut func(*Rule) bool) *Rules {
	out := r.copyWithout(leaveOut)
	out.finish()
	return out
}

// copyWithout returns a copy whose rules the caller may change before it calls finish.
func (r *Rules) copyWithout(leaveOut func(*Rule) bool) *Rules {
	out := *r
	out.rules = nil
	for _, rule := range r.rules {
		if !leaveOut(rule) {
			out.rules = append(out.rules, new(*rule))
		}
	}
	return &out
}

// finish derives what planning needs from the rules that were read.
func (r *Rules) finish() {
	r.byMetric, r.namedTenants, r.memos = map[string][]*Rule{}, map[string]bool{}, new(memos)
	r.byName = map[string]*Rule{}
	var forAll []*Rule
	for i, rule := range r.rules {
		rule.order, rule.scopeDigest, r.byName[rule.Name] = i, rule.takeScopeDigest(), rule
		for _, metric := range rule.scope.match.onlyNames() {
			r.byMetric[metric] = append(r.byMetric[metric], rule)
		}
		for _, tenant := range rule.scope.tenants {
			r.namedTenants[tenant] = true
		}
		for _, o := range rule.overrides {
			for _, tenant := range o.tenants {
				r.namedTenants[tenant] = true
			}
		}
		if rule.scope.tenants == nil {
			forAll = append(forAll, rule)
		}
	}
	r.common = newIndex(forAll, func(t tenants) bool { return t == nil })
	r.takeDigests()
}

// Drops reports whether the rule's purpose is to drop or refuse series, rather than to merge them.
func (r *Rule) Drops() bool {
	filters := func(s *step) bool {
		return slices.Contains([]relabel.Action{relabel.Keep, relabel.Drop, relabel.KeepEqual, relabel.DropEqual}, s.Action)
	}
	return r.drop || r.Kind != Rewrite && !r.Fold || slices.ContainsFunc(r.steps, filters)
}

// mayChange reports whether the rule could set, replace or remove a label.
func (r *Rule) mayChange(label string) bool {
	return r.removes(label) || r.maySet(label) || r.Fold && slices.Contains(r.Labels, label)
}

func (r *Rule) maySet(label string) bool {
	return slices.ContainsFunc(r.steps, func(s *step) bool { return s.maySet(label) })
}

// removes reports whether a step or list of the rule takes a label from every series.
func (r *Rule) removes(label string) bool {
	return slices.Contains(r.dropLabels, label) ||
		r.keepLabels != nil && !slices.Contains(r.keepLabels, label) ||
		slices.ContainsFunc(r.steps, func(s *step) bool { return s.removes(label) })
}

// ChangesLabels reports whether the rule can forward a series under other labels.
func (r *Rule) ChangesLabels() bool { return !r.DryRun && (r.Kind == Rewrite && !r.drop || r.Fold) }
