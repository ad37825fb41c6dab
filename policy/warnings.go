package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/series"
)

// Warning is an entry that loads, but has no effect.
type Warning struct {
	File string
	Line int
	Text string
}

func (w Warning) String() string { return fmt.Sprintf("%s:%d: warning: %s", w.File, w.Line, w.Text) }

// Warnings lists the entries that have expired by now, and those that can never
// apply. It names only what it can prove, so it may miss some of the latter.
func (r *Rules) Warnings(now time.Time) []Warning {
	l := linter{left: maxComparisons}
	for _, e := range r.expiries {
		if e.expired(now) {
			l.warn(e.at, "%s expired at %s, and is ignored", e.what, e.Expires.Format(time.RFC3339))
		}
	}
	live := r.At(now)
	l.rules(live.rules, cmp.Or(r.clusterLabel, defaultClusterLabel))
	for i, m := range live.merges {
		for _, earlier := range live.merges[:l.spend(i)] {
			if earlier.outlasts(m.Notes) && earlier.match.includes(&m.match) {
				l.warn(m.at, "this merge can never apply: the one at %s comes first, and matches all that it does", earlier.at)
				break
			}
		}
	}
	slices.SortStableFunc(l.warnings, func(a, b Warning) int {
		return cmp.Or(slices.Index(r.files, a.File)-slices.Index(r.files, b.File), a.Line-b.Line)
	})
	return l.warnings
}

// maxComparisons keeps a file of many thousands of entries from taking minutes.
const maxComparisons = 20_000_000

type linter struct {
	warnings []Warning
	left     int
}

// spend uses up n comparisons, or as many as are left, and returns how many.
func (l *linter) spend(n int) int {
	n = min(n, l.left)
	l.left -= n
	return n
}

func (l *linter) warn(at position, format string, args ...any) {
	l.warnings = append(l.warnings, Warning{File: at.file, Line: at.line, Text: fmt.Sprintf(format, args...)})
}

func (l *linter) rules(rules []*Rule, clusterLabel string) {
	var rewrites []*Rule // the live ones so far
	for _, kinds := range [][]Kind{{Rewrite}, {SeriesLimit, ValueLimit}} {
		for _, rule := range rules {
			if !slices.Contains(kinds, rule.Kind) {
				continue
			}
			nearest := rewrites[len(rewrites)-l.spend(len(rewrites)):]
			ofRule := cmp.Or(rule.emptyScope(), rule.shadowedBy(nearest, clusterLabel))
			if ofRule != "" {
				l.warn(rule.at, "the rule %q can never apply: %s", rule.Name, ofRule)
			}
			for i := range rule.overrides {
				o := &rule.overrides[i]
				cause := o.unreachable(rule, rule.overrides[:l.spend(i)])
				if cause == "" && ofRule == "" {
					cause = rule.narrowedTo(o).shadowedBy(rewrites[len(rewrites)-l.spend(len(rewrites)):], clusterLabel)
				}
				if cause != "" {
					l.warn(o.at, "this override of %q can never apply: %s", rule.Name, cause)
				}
			}
			if rule.Kind == Rewrite && !rule.DryRun {
				rewrites = append(rewrites, rule)
			}
		}
	}
}

func (r *Rule) emptyScope() (cause string) {
	match := &r.scope.match
	switch {
	case match.excludes(match):
		return "no series fits its match"
	case slices.ContainsFunc(r.scope.except, func(except selector) bool { return except.includes(match) }):
		return "its except covers all that it matches"
	case r.Kind != Rewrite && slices.Equal(match.onlyNames(), []string{neverLimited}):
		return "limits don't apply to up"
	}
	return ""
}

// shadowedBy looks among the rewrites that run before the rule for one that leaves it nothing to do.
func (r *Rule) shadowedBy(rewrites []*Rule, clusterLabel string) (cause string) {
	// Going backwards, held keeps the matchers on labels that no rewrite since has changed.
	held := r.scope.match
	// A value limit needs one of its labels, and a match those that it selects by.
	counted, selected := slices.Clone(r.Labels), held.requiredLabels()
	for _, earlier := range slices.Backward(rewrites) {
		removes := func(label string) bool { return label != clusterLabel && earlier.removes(label) }
		if !earlier.drop {
			held = held.without(earlier.mayChange)
			selected = slices.DeleteFunc(selected, earlier.maySet)
			if slices.ContainsFunc(counted, earlier.maySet) {
				counted = nil
			}
		}
		s := &earlier.scope
		if !earlier.outlasts(r.Notes) || !s.tenants.includeAll(r.scope.tenants) || !s.match.includes(&held) ||
			slices.ContainsFunc(s.except, func(except selector) bool { return !except.excludes(&held) }) {
			continue
		}
		if earlier.drop || slices.ContainsFunc(earlier.steps, func(s *step) bool { return s.dropsAll(&held) }) {
			return fmt.Sprintf("%q at %s drops all its series first", earlier.Name, earlier.at)
		}
		if i := slices.IndexFunc(selected, removes); i >= 0 {
			return fmt.Sprintf("%q at %s removes the label %q first", earlier.Name, earlier.at, selected[i])
		}
		if len(counted) > 0 && !slices.ContainsFunc(counted, func(label string) bool { return !removes(label) }) {
			return fmt.Sprintf("%q at %s removes the labels that it counts first", earlier.Name, earlier.at)
		}
	}
	return ""
}

// dropsAll reports whether the step surely drops every series that comes to it and fits a selector.
func (s *step) dropsAll(of *selector) bool {
	if len(s.SourceLabels) != 1 || s.Action != relabel.Drop && s.Action != relabel.Keep {
		return false
	}
	m, err := labels.NewMatcher(labels.MatchRegexp, string(s.SourceLabels[0]), s.Regex.String())
	if err != nil {
		return false
	}
	matched := selector{labels: []*labels.Matcher{m}}
	if m.Name == series.NameLabel {
		matched = selector{names: []nameMatcher{{Matcher: m}}}
	}
	if s.Action == relabel.Keep {
		return matched.excludes(of)
	}
	return matched.includes(of)
}

// narrowedTo returns a limit for the series of one of its overrides, as far as their labels tell.
func (r *Rule) narrowedTo(o *override) *Rule {
	narrow := *r
	narrow.scope.match.labels = slices.Concat(r.scope.match.labels, o.match.labels)
	return &narrow
}

func (o *override) unreachable(rule *Rule, before []override) (cause string) {
	listed := rule.scope.tenants
	switch {
	case o.match.excludes(&o.match):
		return "no budget fits its match"
	case o.tenants != nil && !slices.ContainsFunc(o.tenants, listed.include):
		return "the limit is not for its tenants"
	case o.match.excludes(&rule.scope.match):
		return "the limit's own match leaves out its series"
	case len(o.match.names) == 0 && slices.ContainsFunc(rule.scope.except, func(except selector) bool { return except.includes(&o.match) }):
		return "the limit's except leaves out its series"
	}
	if o.tenants != nil {
		listed = o.tenants
	}
	for i := range before {
		if earlier := &before[i]; earlier.match.includes(&o.match) && earlier.outlasts(o.Notes) && earlier.tenants.includeAll(listed) {
			return fmt.Sprintf("the one at %s comes first, and fits all that it does; put the narrower one first", earlier.at)
		}
	}
	return ""
}

func (n Notes) outlasts(other Notes) bool { return n.Expires.IsZero() || other.expired(n.Expires) }

func (t tenants) includeAll(others tenants) bool {
	return t == nil || others != nil && !slices.ContainsFunc(others, func(other string) bool { return !t.include(other) })
}
