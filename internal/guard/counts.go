package guard

import (
	"slices"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
)

// counts estimates a tenant's offered series, by metric and label.
type counts struct {
	tracker *cardinality.Tracker
	account *memory.Account
	// wholeAt is the tick by which the counts that were not saved have come back.
	wholeAt uint64
}

// observations is working space for one write, and borrows from its request.
type observations [128]cardinality.Observation

func (o *observations) clear() { clear(o[:]) }

// observe shows the sketches the series that they have not met in this slice.
func (c *counts) observe(w *write, r *redactor) {
	b, buffer := &w.Admitted, &w.observations
	for misses := range slices.Chunk(b.Misses, len(buffer)) {
		count := 0
		for i := range misses {
			m := &misses[i]
			class := b.Classes[m.Entry]
			if m.Counted || class == admission.Relayed {
				continue
			}
			o := &buffer[count]
			o.ID, o.Entry, o.Hidden, o.AllHidden = m.ID, m.Entry, class.Hidden, class.AllHidden
			o.Refused, o.New = class.Refused, m.IsNew() && class.Action != admission.Drop
			if o.Metric, o.MetricTerm = class.Metric(), class.MetricTerm(); o.Metric == "" {
				o.Metric = w.Request.Metric(m.Entry)
			}
			count++
		}
		// After a change of rewrites its series are planned again, and observed, at their next sample.
		r.keep(w.generation, func() { c.tracker.ObserveFrom(b.Reader, buffer[:count]) })
	}
}

// saveSketches leaves them out if a copy would take the guard past its memory limit.
func saveSketches(t *tenant, emit func([]byte)) error {
	if t.counts.account.Used() > t.guard.memory.RoomForRequests(true) {
		t.guard.log.Warn(time.Now(), "No memory to save or share the counts of offered series", "tenant", t.name)
		return nil
	}
	data, err := t.counts.tracker.MarshalBinary()
	if err == nil {
		emit(data)
	}
	return err
}

// addSketches adds another guard's sketches to the tenant's.
func addSketches(t *tenant, data []byte, withValues bool) error {
	return t.counts.tracker.MergeBinary(data, withValues)
}
