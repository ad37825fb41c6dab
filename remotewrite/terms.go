package remotewrite

import "github.com/cardguard/cardguard/series"

// AllTerms appends the term of every label of entry i, replica labels too, in the
// order in which they came. A label without a value has the term 0. Entries with
// the same layout have the same label names in the same order, so a caller can
// learn from one call of [Request.Labels] which term is whose. It checks nothing.
func (r *Request) AllTerms(dst []uint64, i int) (terms []uint64, layout uint64) {
	e := &r.Entries[i]
	if e.keptLabels > 0 {
		kept := r.kept[e.firstKept:][:e.keptLabels]
		for position := range kept {
			dst = append(dst, kept[position].term)
		}
	} else if e.validity != dangling {
		for position := range r.load(e) {
			_, value, term := r.loaded(uint16(position))
			if value == "" {
				term = 0
			}
			dst = append(dst, term)
		}
	}
	return dst, e.layout
}

// Metric returns the metric name of entry i, which borrows from the request. It checks nothing.
func (r *Request) Metric(i int) string {
	if e := &r.Entries[i]; e.validity != dangling {
		for position := range r.load(e) {
			if name, value, _ := r.loaded(uint16(position)); name == series.NameLabel && value != "" {
				return value
			}
		}
	}
	return ""
}
