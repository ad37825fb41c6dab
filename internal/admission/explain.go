package admission

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// Explain says what becomes of a series' next sample, and changes nothing.
func (l *Ledger) Explain(ls series.Labels) report.Explanation {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.dropScratchLocked()
	o := offer{id: l.Hasher.ID(ls), labels: ls}
	id := uint64(o.id)
	source, direct := l.classes.of(l.sources.get(id)), l.classes.of(l.outputs.get(id))
	e := report.Explanation{
		Verdict: report.Dropped,
		Seen:    source != nil || direct != nil && (direct.Action == Forward || direct.Shared) || l.refusals.get(id) != 0,
	}

	r := l.judgeLocked(&o)
	switch r.outcome {
	case dropped:
		e.Rule, e.Reason = r.plan.DroppedBy.Name, fmt.Sprintf("The rewrite %q drops it.", r.plan.DroppedBy.Name)
	case refused:
		e.Rule, e.Reason = l.blameLocked(r).name, r.explainRefusal()
	default:
		l.explainForwardedLocked(&e, &o, r, source)
	}
	if !e.Seen && e.Verdict == report.Dropped {
		e.Reason = "The guard has no record of this series, and remembers those that it drops only briefly. " + e.Reason
	} else if !e.Seen {
		e.Reason = "The guard has no record of this series within the window, so this is what it would do now. " + e.Reason
	}
	return e
}

func (r *ruling) explainRefusal() string {
	if r.cause == noMemory {
		return "The guard is at --memory.limit, and has no room to keep track of it."
	}
	d, used := r.by, 0
	if d.budget != nil {
		used = d.budget.taken()
	}
	what := "series"
	if d.countsValues() {
		what = "values of " + strings.Join(d.Rule.Labels, ", ")
	}
	reason := fmt.Sprintf("The limit %q refuses it: its budget%s holds %d of %d %s", d.Rule.Name, d.scope(), used, d.Max, what)
	if d.budget != nil && d.budget.reserved > 0 {
		reason += fmt.Sprintf(", %d of them reserved for histograms until their next scrape", d.budget.reserved)
	} else if !d.countsValues() && used < d.Max {
		reason += ", too full for all the parts of a histogram or summary"
	}
	return reason + "."
}

// scope returns " for {…}" with the budget's `by` labels, if it has any.
func (d *demand) scope() string {
	if len(d.By) == 0 {
		return ""
	}
	pairs := make([]string, len(d.By))
	for i, value := range d.By {
		pairs[i] = fmt.Sprintf("%s=%q", series.QuoteName(d.Rule.By[i]), value)
	}
	return " for {" + strings.Join(pairs, ",") + "}"
}

func (l *Ledger) explainForwardedLocked(e *report.Explanation, o *offer, r *ruling, source *Class) {
	labels := r.plan.Labels
	var steps []string
	for _, rule := range r.plan.Rewrites {
		e.Rule, steps = rule.Name, append(steps, fmt.Sprintf("The rewrite %q changes its labels.", rule.Name))
	}
	folds := make([]string, len(r.folds))
	for i := range r.folds {
		folds[i] = r.folds[i].tally.name
	}
	isCurrent := source != nil && source.validFor == l.generation
	if isCurrent && source.folded {
		labels, folds = source.Edit.Apply(nil, o.labels), []string{source.Rule}
	}
	for _, name := range folds {
		e.Rule, steps = name, append(steps, fmt.Sprintf("The limit %q has no room for its value, and folds it.", name))
	}

	// A series that the merger has not met would join whatever has those labels.
	held := l.classes.of(r.held)
	merged := held != nil && held.validFor != 0 && (r.output != o.id || held.Action == Route)
	l.edit.Diff(o.labels, labels)
	if editID := l.Hasher.EditID(&l.edit); source != nil && source.EditID == editID {
		merged = l.IsMerged(o.id, editID)
	}
	e.Verdict, e.As = report.Forwarded, labels.String()
	switch {
	case merged && len(steps) == 0:
		e.Verdict = report.Merged
		steps = append(steps, "A rule has given other series its labels, so it is merged with them until it ends.")
	case merged:
		e.Verdict, steps = report.Merged, append(steps, "It is merged with the other series that have the same labels.")
	case len(steps) > 0:
		steps = append(steps, "No other series has the new labels, so its samples pass as they are.")
	case slices.ContainsFunc(r.demands, func(d demand) bool { return !d.Rule.DryRun }):
		steps = append(steps, "No rewrite changes it, and it has room in every limit that matches.")
	default:
		steps = append(steps, "No rule changes or limits it.")
	}
	e.Reason = strings.Join(append(steps, r.explainDryRuns(held)...), " ")
}

func (r *ruling) explainDryRuns(held *Class) (notes []string) {
	for _, dry := range r.plan.DryRuns {
		what := "drop it"
		if !dry.Dropped {
			what = "change it to " + dry.Labels.String()
		}
		notes = append(notes, fmt.Sprintf("The dry run %q would %s.", dry.Rule.Name, what))
	}
	for i := range r.demands {
		if d := &r.demands[i]; d.Rule.DryRun && !d.hasRoom(1) && !held.isChargedTo(d.budget) {
			notes = append(notes, fmt.Sprintf("The dry run %q would have no room for it.", d.Rule.Name))
		}
	}
	return notes
}
