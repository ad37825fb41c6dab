package policy

import (
	"slices"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/zeebo/xxh3"

	"github.com/cardguard/cardguard/series"
)

// Heading sums up a rule, or the section "merges" or "autopilot".
type Heading struct {
	// Kind is "rewrite", "limit", "merges" or "autopilot". Only the first two have a Name.
	Kind, Name string
	DryRun     bool
	Max        int
	// Digest changes with whatever the entry says.
	Digest uint64
}

// Outline lists what the files hold, so that two loads can be compared.
func (r *Rules) Outline() []Heading {
	var outline []Heading
	h := xxh3.New()
	add := func(heading Heading) {
		heading.Digest = h.Sum64()
		outline = append(outline, heading)
		h.Reset()
	}
	for _, rule := range r.rules {
		kind := "limit"
		if rule.Kind == Rewrite {
			kind = "rewrite"
		}
		rule.describeEffect(h)
		rule.describe(h)
		add(Heading{Kind: kind, Name: rule.Name, DryRun: rule.DryRun, Max: rule.max})
	}
	if len(r.merges) > 0 {
		r.describeMerges(h)
		add(Heading{Kind: "merges"})
	}
	if r.autopilot != nil {
		r.autopilot.describeEffect(h)
		add(Heading{Kind: "autopilot", DryRun: r.autopilot.dryRun})
	}
	return outline
}

// MayRemove is for series of which only some labels are known. It reports whether
// a live rewrite may remove or replace a label of one of them, or drops them all.
func (r *Rules) MayRemove(tenant string, known series.Labels, label string) bool {
	for _, rule := range r.rules {
		if rule.Kind != Rewrite || rule.DryRun || !rule.scope.tenants.include(tenant) {
			continue
		}
		switch covered := rule.scope.covers(known); {
		case covered == no:
		case rule.mayChange(label), rule.drop && covered == yes:
			return true
		default:
			known = slices.DeleteFunc(slices.Clone(known), func(l series.Label) bool { return rule.mayChange(l.Name) })
		}
	}
	return false
}

// certainty orders answers so that "and" is min, and "not" is minus.
type certainty int8

const (
	no certainty = iota - 1
	maybe
	yes
)

func (s *scope) covers(known series.Labels) certainty {
	c := s.match.selects(known)
	for i := range s.except {
		c = min(c, -s.except[i].selects(known))
	}
	return c
}

func (s *selector) selects(known series.Labels) certainty {
	c := yes
	for _, m := range s.matchers() {
		if value := known.Get(m.Name); value == "" {
			c = maybe
		} else if !m.Matches(value) {
			return no
		}
	}
	return c
}

func (s *selector) matchers() []*labels.Matcher {
	all := slices.Clone(s.labels)
	for _, m := range s.names {
		all = append(all, m.Matcher)
	}
	return all
}

// HasMerges reports whether any file has a "merges" section.
func (r *Rules) HasMerges() bool { return len(r.merges) > 0 }
