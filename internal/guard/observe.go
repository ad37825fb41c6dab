package guard

import (
	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
)

// labelsAtOnce is few enough to stay in the CPU's nearest cache.
const labelsAtOnce = 640

// observe shows the sketches the series that they have not met in this slice.
func (t *tenant) observe(w *write) {
	for misses := w.admitted.Misses; len(misses) > 0; {
		misses = t.gatherObservations(w, misses)
		t.hiding.RLock()
		// Otherwise its series are planned again, and observed, at their next sample.
		if t.hidings.Load() == w.hidings {
			t.tracker.Observe(w.observations)
		}
		t.hiding.RUnlock()
	}
}

// gatherObservations fills w.observations from the first misses, and tells the merger
// what it must know of them.
func (t *tenant) gatherObservations(w *write, misses []admission.Miss) (rest []admission.Miss) {
	b, merger, mayMerge := &w.admitted, t.merger(), t.mayMerge.Load() && t.mergesHere()
	w.observations, w.labels = w.observations[:0], w.labels[:0]
	for ; len(misses) > 0 && len(w.labels) < labelsAtOnce; misses = misses[1:] {
		m := &misses[0]
		class := b.Classes[m.Entry]
		if m.Counted || class == admission.Relayed {
			continue
		}
		start := len(w.labels)
		w.labels = b.Labels(w.labels, m)
		labels, metric := w.labels[start:], class.Metric()
		if metric == "" {
			metric = labels.Metric()
		}
		w.observations = append(w.observations, cardinality.Observation{
			ID: m.ID, Labels: labels, Metric: metric, Hidden: class.Hidden, AllHidden: class.AllHidden,
		})
		if mayMerge && (class.Foldable || class.Action == admission.Drop && !class.AllHidden) {
			merger.NoteVeteran(m.ID)
		}
		if mayMerge && class.Action == admission.Forward {
			merger.NoteTarget(labels, b.Request.Entries[m.Entry].Replica)
		}
	}
	return misses
}
