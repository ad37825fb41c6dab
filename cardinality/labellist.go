package cardinality

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// labelList is the labels of one series that are counted. The name is one of them only if a
// rewrite changes it. Most are known by their terms, so their text is read on demand.
type labelList struct {
	terms []uint64
	// layout is the same for series with the same label names, or 0.
	layout uint64

	source series.LabelReader
	entry  int
	// Unless isListed, the labels are those of entry after its name. A hidden one is listed without its value.
	isListed bool
	listed   series.Labels

	// Working space.
	offered  series.Labels
	ownTerms []uint64
	places   []uint8
}

// termOf returns the half of a label's term that is counted. It is never 0, which stands for none.
func termOf(term uint64) uint32 { return max(uint32(term), 1) }

func (l *labelList) get(n int) series.Label {
	if l.isListed {
		return l.listed[n]
	}
	return l.source.Label(l.entry, n+1)
}

// checked must come before a value is read. It empties the list of an invalid series.
func (l *labelList) checked() *labelList {
	if !l.isListed && l.source.Check(l.entry) != nil {
		l.terms = nil
	}
	return l
}

func (l *labelList) valueOf(name string) string {
	for n := range l.terms {
		if label := l.get(n); label.Name == name {
			return label.Value
		}
	}
	return ""
}

func (l *labelList) isHidden(n int) bool { return l.isListed && l.listed[n].Value == "" }

func (l *labelList) read(h series.Hasher, m *metric, s *Observation) {
	isUnlisted := m.name == Unlisted
	offered := s.Labels
	if offered == nil && l.source != nil {
		if !isUnlisted && !s.AllHidden && len(s.Hidden) == 0 {
			if terms, layout := l.source.LabelTerms(s.Entry); len(terms) > 0 && terms[0] == m.nameTerm {
				l.terms, l.layout, l.entry, l.isListed = terms[1:], layout, s.Entry, false
				return
			}
		}
		l.offered, _ = l.source.Labels(l.offered[:0], s.Entry)
		offered = l.offered
	}
	listed := l.listed[:0]
	if isUnlisted && len(offered) > 0 {
		listed = append(listed, series.Label{Name: series.NameLabel, Value: s.Metric, Term: h.Text(s.Metric)})
	}
	for i := range offered {
		label := &offered[i]
		// Of an unlisted series, just enough to tell which names multiply, and where.
		if label.Name == series.NameLabel && label.Value == s.Metric || isUnlisted && label.Name != "job" && label.Name != "namespace" {
			continue
		}
		listed = append(listed, series.Label{Name: label.Name, Value: label.Value, Term: h.TermOf(label)})
		if s.hides(label.Name) {
			listed[len(listed)-1].Value = ""
		}
	}
	l.list(listed)
}

func (l *labelList) list(labels series.Labels) {
	l.ownTerms = slices.Grow(l.ownTerms[:0], len(labels))[:len(labels)]
	for i := range labels {
		l.ownTerms[i] = labels[i].Term
	}
	l.terms, l.layout, l.listed, l.isListed = l.ownTerms, 0, labels, true
}

// clear lets go of what was borrowed.
func (l *labelList) clear() {
	clear(l.offered[:cap(l.offered)])
	clear(l.listed[:cap(l.listed)])
	l.source, l.terms = nil, nil
}
