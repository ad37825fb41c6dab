package guard

import (
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// newInventory gives a guard that has queries of its own a larger sample.
func (t *tenant) newInventory() *inventory.Inventory {
	budget := min(6<<20, t.guard.memory.Limit()/64)
	if t.guard.opts.HasQueries {
		budget = min(32<<20, t.guard.memory.Limit()/16)
	}
	return inventory.New(int(budget), t.newAccount(memory.Cache))
}

var nameLabel = []string{series.NameLabel}

// takeInventory shows the inventory the series that it has not met in this slice, apart from those that a limit refuses.
func (w *write) takeInventory() {
	b, offers := &w.Admitted, w.offers[:0]
	for i := range b.Misses {
		m := &b.Misses[i]
		class := b.Classes[m.Entry]
		if class.Refused || class.Folded || class == admission.Relayed {
			continue
		}
		term := class.MetricTerm()
		if class.Action != admission.Forward || term == 0 {
			term = b.Terms(m.Entry, nameLabel)
		}
		offers = append(offers, inventory.Offer{MetricTerm: term, ID: m.ID, Entry: m.Entry})
	}
	if w.offers = offers; len(offers) > 0 {
		w.tenant.inventory.Observe(b.Reader, offers)
	}
}

// Inventory returns what recommendations for a tenant are made from. Its series hold the values that rewrites remove.
func (g *Guard) Inventory(name string) recommend.Tenant {
	out := recommend.Tenant{
		Name: name, Scoped: name != "" || len(g.tenants.all()) > 1, Hasher: g.hasher, Rules: g.currentRules(),
		ReplicaLabels: g.opts.ReplicaLabels, TeamLabel: g.opts.TeamLabel, TypeOf: func(string) usage.Type { return usage.Type{Guess: true} },
	}
	t := g.tenants.get(name)
	if t == nil {
		return out
	}
	out.Metrics = t.inventory.Snapshot()
	out.TypeOf = func(metric string) usage.Type {
		typ := t.merging.Types().Of(nil, series.FromStrings(series.NameLabel, metric))
		return usage.Type{Merge: usage.MergeOf(typ.As), Guess: typ.Source != metrictype.FromMetadata}
	}
	view := sync.OnceValue(t.view)
	usages := sync.OnceValue(func() map[string]admission.Usage { return view().usages() })
	estimates := sync.OnceValue(func() map[string]int {
		byName := map[string]int{}
		for _, m := range t.counts.tracker.Metrics() {
			byName[m.Name] = m.Series
		}
		return byName
	})
	refuses := slices.ContainsFunc(out.Rules.For(name).Rules(), func(r *policy.Rule) bool { return r.Kind != policy.Rewrite && !r.DryRun })
	out.Offered = func(m inventory.Metric) int {
		// In a cluster, each guard samples only the series that came to it first.
		if m.Share == 1 && len(view().others) == 0 {
			return 0
		}
		if counted := usages()[m.Name]; counted.Unaltered {
			return counted.Forwarded
		} else if refuses {
			return 0
		}
		return estimates()[m.Name]
	}
	return out
}
