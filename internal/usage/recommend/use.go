package recommend

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/series"
)

// use is what all the queries with one selector need of one metric.
type use struct {
	// selector says nothing of the metric name.
	selector usage.Selector
	merge    usage.Merge
	labels   usage.LabelSet
}

func (u *use) isPinned() bool { return u.merge == usage.Never }

// usesOf returns the uses of a metric, and the names of the queries behind them.
func (a *adviser) usesOf(t *table) (uses []*use, readers []string) {
	// A label that no series has may be added later, as Thanos adds its external labels.
	isKnown := func(name string) bool { return a.survey.labels[name] }
	if !t.has("job") {
		// The series of a scrape body have yet to get their target's labels, which may be any.
		isKnown = t.has
	}
	unknownIn := func(s usage.Selector) usage.LabelSet {
		return usage.LabelsNamed(slices.DeleteFunc(s.Labels().Names, func(name string) bool { return name != series.NameLabel && isKnown(name) })...)
	}
	for _, read := range a.queries.Reads(t.name) {
		if read.ListsTargets && a.survey.upHasAll(t, read.Selector[0].Name) {
			continue
		}
		unknown := unknownIn(read.Selector)
		u := &use{selector: read.Selector.Without(unknown), merge: read.Merge, labels: read.Labels.Union(unknown).Union(usage.LabelsNamed(read.Query.Shown...))}
		if read.IsWhole() || slices.ContainsFunc(read.Overwritten, t.has) {
			u.merge = usage.Never
		}
		uses, readers = append(uses, u), append(readers, read.Query.Name)
	}
	for _, keep := range a.keep {
		if keep.Accepts(series.NameLabel, t.name) {
			uses = append(uses, &use{selector: keep.Without(unknownIn(keep)), merge: usage.Never})
		}
	}
	return combined(uses), slices.Compact(readers)
}

// combined returns one use for each selector, in order of the selectors.
func combined(uses []*use) []*use {
	bySelector := map[string]*use{}
	for _, u := range uses {
		key := u.selector.String()
		first := bySelector[key]
		switch {
		case first == nil:
			bySelector[key] = new(*u)
			continue
		case first.merge == usage.AnyWay:
			first.merge = u.merge
		case !u.merge.Allows(first.merge):
			first.merge = usage.Never
		}
		first.labels = first.labels.Union(u.labels)
	}
	out := make([]*use, 0, len(bySelector))
	for _, key := range slices.Sorted(maps.Keys(bySelector)) {
		out = append(out, bySelector[key])
	}
	return out
}

// maxWider bounds the selectors that each other one is compared with.
const maxWider = 64

// withoutCovered leaves out each use for which another matches all its series and needs at least as much.
func withoutCovered(uses []*use, needsAsMuch func(wide, narrow *use) bool) []*use {
	wider := slices.Clone(uses)
	slices.SortStableFunc(wider, func(u, v *use) int { return len(u.selector) - len(v.selector) })
	wider = wider[:min(len(wider), maxWider)]
	covered := map[*use]bool{}
	for _, u := range uses {
		covered[u] = slices.ContainsFunc(wider, func(w *use) bool {
			return w != u && !covered[w] && u.selector.Within(w.selector) && needsAsMuch(w, u)
		})
	}
	return slices.DeleteFunc(slices.Clone(uses), func(u *use) bool { return covered[u] })
}

func selectorsOf(uses []*use) []usage.Selector {
	selectors := make([]usage.Selector, len(uses))
	for i, u := range uses {
		selectors[i] = u.selector
	}
	return selectors
}
