package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// A new limit must not take its budgets for empty. The index has no labels, but a
// group knows its metric and team. Where those decide its budget, it is charged at
// once. Otherwise it is uncounted until its series come by, for at most a slice,
// and a new series is admitted only if there is room for it and all of those.

// startCounting charges the flowing series to limits that they were not planned under.
func (c *Controller) startCounting(counted []uint64) {
	outdated := map[uint64]*group{}
	for shard := range idtable.Shards {
		for key, id := range c.groups.byKey.Shard(shard) {
			if g := c.groups.list[id]; g.limits != c.rules.limitsDigest && g.forwarded > 0 {
				outdated[key] = g
			}
		}
	}
	for _, limit := range c.rules.limits {
		if len(outdated) > 0 && !slices.Contains(counted, limit.ScopeDigest()) {
			c.budgets.countingUntil[rulestats.Definition(c.env.Hasher, limit)] = c.env.now + window.TicksPerSlice
		}
	}
	if now := c.budgets.countedLimits(&c.rules); !slices.Equal(now, counted) {
		c.env.journal.counted(now)
	}
	for key, g := range outdated {
		added := c.budgets.missingCharges(&c.rules, g)
		if len(added) == 0 {
			continue
		}
		c.groups.hold(g, -1)
		g.charges = slices.Concat(g.charges, added)
		c.groups.hold(g, 1)
		for _, ch := range added {
			ch.budget.count(ch, g.ending, int(g.forwarded))
		}
		// It is no longer the group that its key describes.
		c.groups.byKey.Put(series.Mix(key, uint64(c.groups.byKey.Delete(key))), g.id)
	}
}

// uncountedKey is the same for all budgets of a limit that a group can't tell apart.
func (s *budgets) uncountedKey(limit *policy.Rule, definition uint64, by []string, knowsTeam bool) uint64 {
	key := ^definition
	for i, name := range limit.By {
		if name == series.NameLabel || name == s.TeamLabel && knowsTeam {
			key = s.Hasher.Chain(key, by[i:i+1])
		}
	}
	return key
}

// uncounted returns how many flowing series may yet turn out to belong to a demand's budget.
func (s *budgets) uncounted(d *demand) (n int) {
	if s.now >= s.countingUntil[d.definition] {
		return 0
	}
	keys := []uint64{s.uncountedKey(d.Rule, d.definition, d.By, true), s.uncountedKey(d.Rule, d.definition, d.By, false)}
	for _, key := range slices.Compact(keys) {
		if b := s.byKey[key]; b != nil {
			n += b.series
		}
	}
	return n
}

// countedLimits returns the digests of the limits that know what flows.
func (s *budgets) countedLimits(rules *ruleSet) (digests []uint64) {
	for _, limit := range rules.limits {
		if s.now >= s.countingUntil[rulestats.Definition(s.Hasher, limit)] {
			digests = append(digests, limit.ScopeDigest())
		}
	}
	return digests
}

func hasChargeOf(charges []charge, definition uint64) bool {
	return slices.ContainsFunc(charges, func(ch charge) bool { return ch.budget.definition == definition })
}

// missingCharges returns what a group of other rules lacks. They reserve no room, as its reservations hold none there.
func (s *budgets) missingCharges(rules *ruleSet, g *group) (added []charge) {
	metric, t, has := g.metric.name, g.team, g.charges
	family := series.PartOfName(metric).Family
	for limit, coversAll := range rules.LimitsOf(metric) {
		definition := rulestats.Definition(s.Hasher, limit)
		if hasChargeOf(has, definition) || g.hasEnded() && limit.Rollouts > 0 {
			continue
		}
		by, knowsTeam := make([]string, len(limit.By)), t == noTeam || t.bytes > 0 && *t.name.Load() != ""
		decided := coversAll && limit.Kind == policy.SeriesLimit
		for i, name := range limit.By {
			switch {
			case name == series.NameLabel:
				by[i] = family
			case name == s.TeamLabel && knowsTeam:
				by[i] = *t.name.Load()
			default:
				decided = false
			}
		}
		switch {
		case !s.Series.HasRoom(budgetBytes(by)):
		case decided:
			b := s.open(&demand{Budget: policy.Budget{Rule: limit, By: by}, definition: definition, key: s.Hasher.Chain(definition, by)})
			added = append(added, charge{budget: b, flags: chargeFlags(bit(limit.Rollouts > 0, uint64(chargeLends)))})
		case s.now < s.countingUntil[definition]:
			key := s.uncountedKey(limit, definition, by, knowsTeam)
			if !slices.ContainsFunc(has, func(ch charge) bool { return ch.budget.key == key }) {
				added = append(added, charge{budget: s.ensure(key, 0, false), flags: chargeUncounted})
			}
		}
	}
	return added
}
