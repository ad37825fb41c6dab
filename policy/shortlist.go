package policy

import (
	"math/rand/v2"
	"slices"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// index holds the rules of one tenant, or of all the tenants that no rule names.
type index struct {
	id    uint64
	rules []*Rule
	// anyMetric holds the rules that Rules.byMetric doesn't find.
	anyMetric []*Rule
	// overrides holds those of each limit that are not for other tenants.
	overrides map[*Rule][]override
	// ignoresNames is true if no rule looks at the metric name, so that one shortlist serves all.
	ignoresNames bool
}

func newIndex(rules []*Rule, applies func(tenants) bool) *index {
	ix := &index{id: rand.Uint64(), rules: rules, overrides: map[*Rule][]override{}, ignoresNames: true}
	for _, rule := range rules {
		if rule.Suggested || rule.scope.match.onlyNames() == nil {
			ix.anyMetric = append(ix.anyMetric, rule)
		}
		hasName := func(s selector) bool { return len(s.names) > 0 }
		if hasName(rule.scope.match) || slices.ContainsFunc(rule.scope.except, hasName) {
			ix.ignoresNames = false
		}
		for _, o := range rule.overrides {
			if applies(o.tenants) {
				ix.overrides[rule] = append(ix.overrides[rule], o)
			}
		}
	}
	return ix
}

// suggested returns autopilot's rules, which come last.
func (ix *index) suggested() []*Rule {
	first := len(ix.rules)
	for first > 0 && ix.rules[first-1].Suggested {
		first--
	}
	return ix.rules[first:]
}

// shortlist holds the rules that a metric's name doesn't rule out.
type shortlist struct {
	rewrites []candidate
	limits   []candidate // value limits first
}

// candidate is a rule with what remains to be checked for each series.
type candidate struct {
	*Rule
	match     []*labels.Matcher
	except    [][]*labels.Matcher
	overrides []override
}

func (c *candidate) covers(ls series.Labels) bool {
	return len(c.match)+len(c.except) == 0 || c.coversLabels(ls)
}

func (c *candidate) coversLabels(ls series.Labels) bool {
	if !matchAll(c.match, ls) {
		return false
	}
	for _, except := range c.except {
		if matchAll(except, ls) {
			return false
		}
	}
	return true
}

// shortlistFor returns the rules that may apply to a metric. The result is valid until the next call.
func (p *Planner) shortlistFor(metric string, part *series.Part) *shortlist {
	if p.last != nil && (p.index.ignoresNames || p.lastKey[0] == byte(part.Kind) && string(p.lastKey[1:]) == metric) {
		return p.last
	}
	p.lastKey = append(append(reuse(p.lastKey), byte(part.Kind)), metric...)
	key := keyOf(p.index.id, p.lastKey)
	if p.last = p.rules.memos.shortlists.get(key); p.last == nil {
		p.last = &p.draft
		p.fillDraft(metric, *part)
		if len(p.draft.rewrites)+len(p.draft.limits) <= maxMemoRules {
			p.rules.memos.shortlists.offer(key, &p.misses, p.draft.clone)
		}
	}
	return p.last
}

// maxMemoRules bounds the size of a remembered shortlist. Checking a longer one
// against a series costs about as much as making it anew.
const maxMemoRules = 16

func (p *Planner) fillDraft(metric string, part series.Part) {
	p.found = append(p.found[:0], p.rules.byMetric[metric]...)
	if part.Family != metric {
		p.found = append(p.found, p.rules.byMetric[part.Family]...)
	}
	p.found = slices.DeleteFunc(p.found, func(r *Rule) bool { return !r.scope.tenants.include(p.tenant) })
	p.found = append(p.found, p.index.anyMetric...)
	slices.SortFunc(p.found, func(a, b *Rule) int { return a.rank() - b.rank() })
	p.found = slices.Compact(p.found)

	p.draft.rewrites, p.draft.limits, p.excepts = p.draft.rewrites[:0], p.draft.limits[:0], p.excepts[:0]
rules:
	for _, rule := range p.found {
		if !rule.scope.match.acceptsName(metric, part) {
			continue
		}
		first := len(p.excepts)
		for i := range rule.scope.except {
			if except := &rule.scope.except[i]; except.acceptsName(metric, part) {
				if len(except.labels) == 0 {
					continue rules
				}
				p.excepts = append(p.excepts, except.labels)
			}
		}
		c := candidate{Rule: rule, match: rule.scope.match.labels, except: p.excepts[first:]}
		if rule.Kind == Rewrite {
			p.draft.rewrites = append(p.draft.rewrites, c)
		} else {
			c.overrides = p.index.overrides[rule]
			p.draft.limits = append(p.draft.limits, c)
		}
	}
}

// rank orders rules as they are applied: series limits come last.
func (r *Rule) rank() int {
	if r.Kind == SeriesLimit {
		return r.order + 1<<30
	}
	return r.order
}

func (s *shortlist) clone() shortlist {
	clone := func(candidates []candidate) []candidate {
		out := append([]candidate(nil), candidates...)
		for i := range out {
			out[i].except = append([][]*labels.Matcher(nil), out[i].except...)
		}
		return out
	}
	return shortlist{rewrites: clone(s.rewrites), limits: clone(s.limits)}
}

// reuse empties a buffer, and lets go of one that a huge value has stretched.
func reuse(buffer []byte) []byte {
	if cap(buffer) > 16*maxMemoText {
		return nil
	}
	return buffer[:0]
}
