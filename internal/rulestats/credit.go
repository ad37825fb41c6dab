package rulestats

import (
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// The aggregator knows exactly how many series coincide, and reports that under the last
// rule that removed a value from them. Where several rules did, that saving is
// divided among them by estimates of the series before and after each.

type step struct{ before, after sketch }

const stepBytes = 256

func (r *Rule) closeSteps() {
	for _, step := range r.steps {
		step.before.close()
		step.after.close()
		step.before.stats.account.Give(stepBytes)
	}
	r.steps = nil
}

// removesValue reports whether after lacks a label of before, or has another value for it.
func removesValue(before, after series.Labels) bool {
	if len(after) < len(before) {
		return true
	}
	for _, l := range before {
		for len(after) > 0 && after[0].Name != l.Name {
			after = after[1:]
		}
		if len(after) == 0 || after[0].Value != l.Value {
			return true
		}
	}
	return false
}

// eachRemoval calls do for the rules that remove or replace a value of a series.
func eachRemoval(offered series.Labels, plan *policy.Plan, do func(rule *policy.Rule, before, after series.Labels)) {
	for i, after := range plan.Results {
		if removesValue(offered, after) {
			do(plan.Rewrites[i], offered, after)
		}
		offered = after
	}
}

// Credit returns the rule under which the aggregator is to report a changed series: the
// last that removes or replaces a value, and if none does the last of all.
func (s *Stats) Credit(offered series.Labels, plan *policy.Plan) *policy.Rule {
	last, removals := plan.Rewrites[len(plan.Rewrites)-1], 0
	if s.changing < 2 {
		return last
	}
	eachRemoval(offered, plan, func(rule *policy.Rule, _, _ series.Labels) { last, removals = rule, removals+1 })
	credited := s.Of(last)
	if removals < 2 && credited.steps == nil {
		return last
	}
	eachRemoval(offered, plan, func(rule *policy.Rule, before, after series.Labels) {
		if step := credited.stepOf(s, s.Of(rule)); step != nil {
			step.before.add(s.hasher.ID(before))
			step.after.add(s.hasher.ID(after))
		}
	})
	return last
}

// SharesCredit reports whether the rule's saving is divided, for which Credit must see its series in every slice.
func (r *Rule) SharesCredit() bool { return r.steps != nil }

// HasDryRuns reports whether any of the present rules is one.
func (s *Stats) HasDryRuns() bool { return s.dryRuns > 0 }

func (r *Rule) stepOf(s *Stats, rule *Rule) *step {
	if r.steps[rule] == nil && s.account.Take(stepBytes) {
		if r.steps == nil {
			r.steps = map[*Rule]*step{}
		}
		r.steps[rule] = &step{s.newSketch(), s.newSketch()}
	}
	return r.steps[rule]
}

// saving estimates the series that a step merges away. Within the sketches' error it is 0.
func (s *step) saving() int {
	const exactUpTo, errorPercent = 1000, 4
	before := s.before.window.Count()
	saved := before - s.after.window.Count()
	if before > exactUpTo && saved*100 < before*errorPercent {
		return 0
	}
	return max(0, saved)
}

// Divide returns the series that each rule saves by merging, given those that the aggregator reports.
func (s *Stats) Divide(reported map[string]int) map[string]int {
	own := make(map[string]int, len(reported))
	for name, saved := range reported {
		own[name] += saved
		if s.rules[name] == nil {
			continue
		}
		shares, all := map[string]int{}, 0
		for rule, step := range s.rules[name].steps {
			shares[rule.rule.Name] = step.saving()
			all += shares[rule.rule.Name]
		}
		for earlier, share := range shares {
			if share > 0 {
				own[name] -= saved * share / all
				own[earlier] += saved * share / all
			}
		}
	}
	return own
}

// MostSaving returns the rule that explains best why a changed series is merged.
func (s *Stats) MostSaving(offered series.Labels, plan *policy.Plan) *policy.Rule {
	last := plan.Rewrites[len(plan.Rewrites)-1]
	eachRemoval(offered, plan, func(rule *policy.Rule, _, _ series.Labels) { last = rule })
	best, most, credited := last, 1, s.rules[last.Name]
	for _, rule := range plan.Rewrites {
		if credited == nil {
			break
		}
		if step := credited.steps[s.rules[rule.Name]]; step != nil && step.saving() >= most {
			best, most = rule, step.saving()
		}
	}
	return best
}
