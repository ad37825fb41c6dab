package admission

import (
	"math"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/series"
)

// Explain says what becomes of the next sample of a series with these replica labels, and changes nothing.
func (c *Controller) Explain(ls, replica series.Labels) report.Explanation {
	v := c.verdictOn(&Batch{Batch: series.BatchOf(c.env.Hasher, []series.Labels{ls}, []series.Labels{replica}, math.MaxInt64)})
	return v.Explain()
}

func (c *Controller) verdictOn(b *Batch) rulestats.Verdict {
	c.mu.Lock() // the planner has buffers
	defer c.mu.Unlock()
	j, o := judge{Controller: c, batch: b, explaining: true}, new(offer)
	j.begin(o, &Miss{ID: b.Entries[0].ID, kind: newSeries}, new(labelTerms))
	new(layouts).read(o.labelTerms, &j, 0)
	_ = j.readLabels(o) // which are valid
	j.recall(o)
	if c.rules.rollouts {
		if t := c.targets.find(&o.sample, &o.unknownTarget); t != nil {
			o.target = new(*t)
			c.targets.noteSample(o.target, j.timestampOf(o), o.former.exists())
		}
	}
	j.findVerdict(o)
	v := rulestats.Verdict{Seen: o.former.exists() || c.index.refusals.Get(uint64(o.id)) != 0, Plan: &o.plan}
	switch {
	case o.outcome == refused && o.cause != noMemory:
		v.Rule, v.Refusal = o.blame(), &rulestats.Refusal{Budget: &o.by.Budget, Uncounted: o.by.uncounted}
		if b := o.by.budget; b != nil {
			v.Refusal.Taken, v.Refusal.Reserved, v.Refusal.Ended = b.taken(o.by.Rule), b.reserved, b.ended-b.lent
		}
	case o.outcome == refused:
		v.Rule, v.Refusal = o.blame(), &rulestats.Refusal{}
	case o.outcome == dropped:
		v.Rule = o.blame()
	case len(o.plan.Rewrites) > 0:
		v.Rule = c.stats.MostSaving(o.labels, &o.plan)
	}
	v.Merged = o.isMergedIn(o.held)
	for i := range o.demands {
		if limit := &o.demands[i]; limit.Rule.DryRun && j.wouldRefuse(o, limit) {
			v.Over = append(v.Over, rulestats.Over{Rule: limit.Rule})
		}
	}
	return v
}
