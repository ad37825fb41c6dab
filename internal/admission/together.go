package admission

import (
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Dry runs change what each other would do, and the room in live limits. So for their total a
// series is planned once more, with all of them enforced. Each limit has a twin for that: a dry
// run with budgets of its own, which no report lists.

// twinsOf returns nil if the total needs no plan of its own.
func twinsOf(rules []*policy.Rule) map[*policy.Rule]*policy.Rule {
	twins, dryRuns, liveLimits := map[*policy.Rule]*policy.Rule{}, 0, 0
	for _, rule := range rules {
		if rule.DryRun {
			dryRuns++
		} else if rule.Kind != policy.Rewrite {
			liveLimits++
		}
		if rule.Kind != policy.Rewrite {
			twins[rule] = new(*rule)
			twins[rule].DryRun = true
		}
	}
	if dryRuns == 0 || dryRuns+liveLimits == 1 {
		return nil
	}
	return twins
}

// together is what would become of an offer with every dry run enforced.
type together struct {
	plan policy.Plan
	// output is 0 if the series would be dropped or refused.
	output series.ID
	// demands are empty if another series holds the output's places. full has those that would fold or refuse it.
	demands, full []demand
}

// planTogether fills in o.together. The series must find room only where it asks.
func (d *decider) planTogether(o *offer, asks func(*demand) bool) {
	t := &o.together
	t.output, t.demands, t.full = 0, t.demands[:0], t.full[:0]
	if d.rules.PlanEnforced(o.labels, o.replica, &t.plan); t.plan.DroppedBy != nil {
		return
	}
	for _, fold := range o.folds {
		if i := slices.IndexFunc(t.plan.Budgets, func(b policy.Budget) bool { return b.Rule == fold.Rule }); i >= 0 {
			d.rules.Fold(&t.plan, i)
		}
	}
	for {
		if t.output = d.outputID(o, t.plan.Labels); d.index.hasOtherSource(t.output, o.output) {
			return
		}
		t.demands = d.budgets.demands(t.demands, &t.plan, d.stats)
		full := -1
		for i := range t.demands {
			limit := &t.demands[i]
			limit.Rule, limit.definition, limit.key, limit.By = d.rules.twins[limit.Rule], series.Mix(limit.definition, 1), series.Mix(limit.key, 1), nil
			if limit.budget = d.budgets.byKey[limit.key]; full < 0 && asks(limit) && !limit.findRoom(1, o.borrower) {
				full = i
			}
		}
		if full < 0 {
			return
		}
		t.full, t.demands = append(t.full, t.demands[full]), t.demands[:0]
		if !t.full[len(t.full)-1].Rule.Fold {
			t.output = 0
			return
		}
		d.rules.Fold(&t.plan, full)
	}
}

func fingerprint(id series.ID) uint32 { return 1 + uint32(id.Mixed()%idtable.MaxPayload) }

// hasOtherSource reports whether a forwarded series would be merged into one whose places another holds.
func (x *index) hasOtherSource(merged, own series.ID) bool {
	first := x.firstSources.Get(uint64(merged))
	return merged != own && (first != 0 && first.Payload() != fingerprint(own) || x.outputs.Get(uint64(merged)) != 0)
}

// chargeTwins adds a forwarded series' places among the twins to its group.
func (d *decider) chargeTwins(o *offer) {
	t, before := &o.together, o.placedIn()
	waits := before == nil || slices.ContainsFunc(before.charges, func(ch charge) bool { return ch.is(chargeOfTwin) && ch.is(chargeOver) })
	d.planTogether(o, func(limit *demand) bool { return waits && !before.hasPlaceIn(limit.budget) })
	add := func(limit *demand, flags chargeFlags) {
		if limit.budget != nil || d.env.Series.HasSpareRoom(budgetBytes(nil)) {
			o.group.charges = append(o.group.charges, charge{d.budgets.open(limit), limit.value, limit.flags() | flags})
		}
	}
	for i := range t.full {
		add(&t.full[i], chargeOfTwin|chargeOver)
	}
	for i := range t.demands {
		add(&t.demands[i], chargeOfTwin)
	}
	o.demands = append(o.demands, t.demands...) // so that it borrows there too
	if t.output != o.output && len(t.demands) > 0 && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry) {
		d.env.stamp(&d.index.firstSources, uint64(t.output), fingerprint(o.output))
	}
}

// maxRefusalsTried is how many refused series that a dry run would change are planned in a slice. A flood's others are not.
const maxRefusalsTried = 64 << 10

// noLimit has one budget, for the refused series that no limit on series would cover.
var noLimit = &policy.Rule{Kind: policy.SeriesLimit, DryRun: true}

// waitInTwin counts a refused series in the tightest budget that it would need. It reports
// whether series that are alike can do without a plan of their own.
func (d *decider) waitInTwin(o *offer, refusal *Decision) (servesAlike bool) {
	t := &o.together
	if d.planTogether(o, (*demand).countsValues); t.output == 0 {
		return true
	}
	if !d.index.hasOtherSource(t.output, o.output) && d.env.Series.HasSpareRoom(budgetBytes(nil)) {
		tightest := &demand{Budget: policy.Budget{Rule: noLimit, Max: math.MaxInt32}, key: noLimitKey}
		for i := range t.demands {
			if limit := &t.demands[i]; !limit.countsValues() && limit.room() < tightest.room() {
				tightest = limit
			}
		}
		b := d.budgets.open(tightest)
		b.isTwin = true
		if effect := d.stats.WaitsIn(b.refusals(d.stats)); t.output == o.output {
			refusal.effects = append(refusal.effects, effect)
		} else {
			effect.CountDropped(t.output)
		}
	}
	d.index.refusalsTried += int(bit(t.output != o.output, 1))
	return t.output == o.output || d.index.refusalsTried > maxRefusalsTried
}

func (d *demand) room() int {
	if d.budget == nil {
		return d.Max
	}
	return d.Max - d.budget.taken(d.Rule)
}

// admittedByDryRuns returns how many refused series would take the room that all dry runs together would make.
func (s *budgets) admittedByDryRuns() (admitted int) {
	for _, b := range s.byKey {
		if b.isTwin && b.refused.Recent() {
			waiting, _ := rulestats.SumDropped([]rulestats.DroppedTotals{b.refused.Totals()})
			admitted += max(0, min(waiting, b.max-b.taken(b.limit)))
		}
	}
	return admitted
}
