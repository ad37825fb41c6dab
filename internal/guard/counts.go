package guard

import (
	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/series"
)

// labelsAtOnce is few enough to stay in the CPU's nearest cache.
const labelsAtOnce = 640

// counts estimates a tenant's offered series, by metric and label.
type counts struct {
	tracker *cardinality.Tracker
	// wholeAt is the tick by which the counts that a crash took have come back.
	wholeAt uint64
}

// observations is working space for one write, and borrows from its request.
type observations struct {
	series []cardinality.Observation
	labels series.Labels
}

func (o *observations) clear() {
	clear(o.series[:cap(o.series)])
	clear(o.labels[:cap(o.labels)])
}

// observe shows the sketches the series that they have not met in this slice.
func (c *counts) observe(w *write, r *redactor) {
	for misses := w.Admitted.Misses; len(misses) > 0; {
		misses = w.observations.gather(&w.Admitted, misses)
		// After a change of rewrites its series are planned again, and observed, at their next sample.
		r.keep(w.generation, func() { c.tracker.Observe(w.observations.series) })
	}
}

// gather starts again with the first misses.
func (o *observations) gather(b *admission.Batch, misses []admission.Miss) (rest []admission.Miss) {
	o.series, o.labels = o.series[:0], o.labels[:0]
	for ; len(misses) > 0 && len(o.labels) < labelsAtOnce; misses = misses[1:] {
		m := &misses[0]
		class := b.Classes[m.Entry]
		if m.Counted || class == admission.Relayed {
			continue
		}
		start := len(o.labels)
		o.labels = b.Labels(o.labels, m)
		labels, metric := o.labels[start:], class.Metric()
		if metric == "" {
			metric = labels.Metric()
		}
		o.series = append(o.series, cardinality.Observation{
			ID: m.ID, Labels: labels, Metric: metric, Hidden: class.Hidden, AllHidden: class.AllHidden,
		})
	}
	return misses
}

// addSketches adds another guard's sketches to the tenant's.
func addSketches(t *tenant, data []byte, withValues bool) error {
	account := t.guard.memory.NewAccount(memory.Sketches)
	defer account.Close()
	theirs := cardinality.NewTracker(cardinality.TrackerOptions{Hasher: t.guard.hasher, Memory: account})
	if err := theirs.UnmarshalBinary(data); err != nil {
		return err
	}
	if !withValues {
		theirs.ForgetValues()
	}
	return t.counts.tracker.Merge(theirs)
}
