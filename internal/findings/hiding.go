package findings

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// unknownValue stands in a probe for a value whose text is missing.
const unknownValue = "0"

// probe returns the labels of one exploding series: that of which most texts are known.
func (d *diagnosis) probe() map[string]string {
	best, fewest := 0, math.MaxInt
	for i := len(d.guilty) - 1; i >= 0 && fewest > 0; i-- {
		missing := 0
		for n := range d.sample.Labels {
			if _, ok := valueAt(&d.sample.Labels[n], i); !ok {
				missing++
			}
		}
		if d.guilty[i] && missing < fewest {
			best, fewest = i, missing
		}
	}
	labels := d.labelsAt(best)
	maps.DeleteFunc(labels, func(name, _ string) bool { return series.IsBoundLabel(name) })
	return labels
}

// labelsAt returns the labels of a series of the sample.
func (d *diagnosis) labelsAt(i int) map[string]string {
	labels := map[string]string{}
	for _, l := range d.sample.Labels {
		if text, ok := valueAt(&l, i); !ok {
			labels[l.Name] = unknownValue
		} else if text != "" {
			labels[l.Name] = text
		}
	}
	return labels
}

// probe returns a series of one of the finding's metrics, like those that explode, with some labels replaced.
func (f *finding) probe(metric string, pairs ...string) series.Labels {
	labels := map[string]string{}
	for _, name := range f.Labels {
		labels[name] = unknownValue
	}
	for _, m := range f.Scope {
		labels[m.Label] = append(slices.Clip(m.Values), unknownValue)[0]
	}
	for name, value := range f.Probe {
		if value != "" {
			labels[name] = value
		}
	}
	if m := f.Members[metric]; m != nil && m.Bound != "" {
		labels[m.Bound] = unknownValue
	} else if f.Names != nil && isBucket(metric) {
		labels[series.BucketLabel] = unknownValue
	}
	labels[series.NameLabel] = metric
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = pair[1]
	}
	return sorted(labels)
}

func sorted(labels map[string]string) (ls series.Labels) {
	for name, value := range labels {
		ls = append(ls, series.Label{Name: name, Value: value})
	}
	ls.Sort()
	return ls
}

// hide takes out the label values that rewrites remove, and leaves all else as it is.
// It reports whether the rule has lost any.
func (f *finding) hide(planner *policy.Planner, teamLabel string) (ruleChanged bool) {
	var plan policy.Plan
	// try reports whether a rewrite removes a value from its series, or drops those series.
	try := func(label, value string) (removed, dropped bool) {
		for _, metric := range f.metrics() {
			planner.Plan(f.probe(metric, label, value), &plan)
			removed = removed || slices.Contains(plan.Hidden, label)
			// The finding's own rule spells out its scope, so that is no secret.
			dropped = dropped || plan.DroppedBy != nil && (slices.Contains(f.Labels, label) || !strings.HasPrefix(plan.DroppedBy.Name, "finding-"+f.ID))
		}
		return removed, dropped
	}
	isRemoved := func(label, value string) bool { removed, _ := try(label, value); return removed }
	without := func(label string, values []string) []string {
		return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
			removed, dropped := try(label, value)
			return value != "" && (removed || dropped)
		})
	}

	// Each try needs the values that the others may take out, so the finding changes last.
	kept := *f
	kept.suggestion = nil
	kept.Scope, kept.Established, kept.Examples, kept.Probe = nil, nil, map[string][]string{}, map[string]string{}
	if planner.Plan(f.probe(f.metrics()[0]), &plan); plan.DroppedBy != nil {
		kept.HiddenBy = plan.DroppedBy.Name
	} else if overlap(plan.Hidden, f.Labels) {
		kept.HiddenBy = plan.Rewrites[0].Name
	}
	for _, m := range f.Scope {
		values := without(m.Label, m.Values)
		if ruleChanged = ruleChanged || len(values) < len(m.Values); !slices.ContainsFunc(m.Values, func(v string) bool { return isRemoved(m.Label, v) }) {
			kept.Scope = append(kept.Scope, matcher{Label: m.Label, Values: values})
		}
	}
	for _, m := range f.Established {
		values := without(m.Label, m.Values)
		kept.Established, ruleChanged = append(kept.Established, matcher{Label: m.Label, Values: values}), ruleChanged || len(values) < len(m.Values)
	}
	for label, values := range f.Examples {
		if values = without(label, values); len(values) > 0 {
			kept.Examples[label] = values
		}
	}
	// A form holds parts of the values.
	if f.Form != "" && len(kept.Examples[f.Labels[0]]) < max(len(f.Examples[f.Labels[0]]), 1) {
		kept.Form, ruleChanged = "", true
	}
	for label, value := range f.Probe {
		kept.Probe[label] = append(without(label, []string{value}), unknownValue)[0]
	}
	if isRemoved(jobLabel, f.SourceJob) {
		kept.SourceJob = ""
	}
	if isRemoved(namespaceLabel, f.SourceNamespace) {
		kept.SourceNamespace = ""
	}
	if f.Team != nil && *f.Team != "" && isRemoved(teamLabel, *f.Team) {
		kept.Team = nil
	}
	if f.Names != nil {
		n := *f.Names
		n.Metrics, n.Spared = nil, slices.DeleteFunc(slices.Clone(n.Spared), func(name string) bool { return isRemoved(series.NameLabel, name) })
		for _, name := range f.Names.Metrics {
			if planner.Plan(f.probe(name), &plan); plan.DroppedBy == nil && plan.Labels.Metric() != name {
				name, n.Hidden = strings.Clone(plan.Labels.Metric()), true
			}
			n.Metrics = union(n.Metrics, []string{name})
		}
		if kept.SourceJob == "" {
			n.Job = ""
		}
		kept.Names, ruleChanged = &n, ruleChanged || n.Job != f.Names.Job || len(n.Spared) < len(f.Names.Spared)
	}
	*f = kept
	return ruleChanged
}
