package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// Inherit lets the series flow that flowed in old, a controller with another seed that
// is no longer used. Ids mean nothing under another seed, so for a window each new
// series is looked up under the old one too. Call it after Loaded.
func (c *Controller) Inherit(old *Controller) {
	x := &c.index
	c.change(func() {
		for _, h := range append(old.index.formerHashers, old.env.Hasher) {
			x.addFormerHasher(h)
			c.env.journal.op(opFormerSeed, h.Seed())
		}
		c.budgets.inherit(old)
		c.rules.epoch++
	})
	for shard := range idtable.Shards {
		c.change(func() {
			for _, t := range [...]*table{&old.index.outputs, &old.index.sources} {
				for id, e := range t.IDs.Shard(shard) {
					if class := old.index.classes.of(idtable.Entry(e)); !class.Folded && !class.hasEnded() {
						c.env.stamp(&x.inherited, id, 1)
					}
				}
			}
			for id := range old.index.inherited.IDs.Shard(shard) {
				c.env.stamp(&x.inherited, id, 1)
			}
		})
		c.records.flush()
	}
}

// inheritedID returns the old id of a series that was flowing before a guard joined the cluster, or 0.
func (x *index) inheritedID(ls series.Labels) uint64 {
	for _, h := range x.formerHashers {
		var id uint64
		for _, l := range ls {
			id += h.Term(l.Name, l.Value)
		}
		if x.inherited.Get(id) != 0 {
			return id
		}
	}
	return 0
}

// claimInherited ends a series' inheritance, once it has an entry of its own.
func (x *index) claimInherited(ls series.Labels) (claimed bool) {
	for id := x.inheritedID(ls); id != 0; id = x.inheritedID(ls) {
		x.inherited.Delete(id)
		x.journal.delete(inheritedTable, id)
		claimed = true
	}
	return claimed
}

func (x *index) addFormerHasher(h series.Hasher) {
	const most = 16 // each costs every new series a look-up
	if !slices.Contains(x.formerHashers, h) && len(x.formerHashers) < most {
		x.formerHashers = append(x.formerHashers, h)
	}
}

// inherit keeps room for the places that old has given out, as a new limit does for uncounted series.
// Those whose budget is not known are kept under the limit's definition, in each of its budgets.
func (s *budgets) inherit(old *Controller) {
	if s.now >= s.inheritedUntil {
		clear(s.inherited)
	}
	s.inheritedUntil = s.now + window.TicksPerSlice
	for _, limit := range old.rules.limits {
		was, is := rulestats.Definition(old.env.Hasher, limit), rulestats.Definition(s.Hasher, limit)
		for _, b := range old.budgets.byKey {
			if b.definition == was && len(b.by) == len(limit.By) {
				s.addInherited(s.Hasher.Chain(is, b.by), b.used())
			} else if b.definition == was {
				s.addInherited(^is, b.used())
			}
		}
	}
	for _, g := range old.groups.list {
		if g == nil || g.limits == old.rules.limitsDigest || g.hasEnded() {
			continue
		}
		for limit := range old.rules.LimitsOf(g.metric.name) {
			if !hasChargeOf(g.charges, rulestats.Definition(old.env.Hasher, limit)) {
				s.addInherited(^rulestats.Definition(s.Hasher, limit), int(g.forwarded))
			}
		}
	}
}

func (s *budgets) addInherited(key uint64, places int) {
	if places != 0 {
		s.inherited[key] += places
		s.journal.inherited(key, s.inherited[key], s.inheritedUntil)
	}
}

// wasInherited reports whether the series, or the folded one that it goes into, flowed before a join.
func (j *judge) wasInherited(o *offer) bool {
	return j.index.inheritedID(o.labels) != 0 || len(o.folds) > 0 && j.index.inheritedID(o.plan.Labels) != 0
}

// claimInherited follows the admission of a new series. If it is inherited, its places need no longer be kept for it.
func (d *decider) claimInherited(o *offer) {
	claimed := d.index.claimInherited(o.labels)
	if len(o.folds) > 0 && d.index.claimInherited(o.plan.Labels) {
		claimed = true
	}
	if !claimed || o.held.exists() {
		return
	}
	for _, limit := range o.demands {
		if limit.budget == nil || limit.countsValues() && limit.budget.values[limit.value].series > 1 {
			continue
		}
		if s := &d.budgets; s.inherited[limit.key] > 0 {
			s.addInherited(limit.key, -1)
		} else if s.inherited[^limit.definition] > 0 {
			s.addInherited(^limit.definition, -1)
		}
	}
}

func (e *encoder) inherited(key uint64, places int, until float64) {
	e.op(opInherited, key)
	e.Number(uint64(places))
	e.Float(until)
}

func (l *loader) inherited() {
	s := &l.c.budgets
	if key, places, until := l.Word(), int32(l.Number()), l.Float(); l.Err() == nil && s.now < until {
		s.inherited[key], s.inheritedUntil = int(places), min(until, s.now+window.TicksPerSlice)
	}
}
