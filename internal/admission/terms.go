package admission

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// A role is what a label means to admission.
type role uint8

const (
	otherLabel role = iota
	nameLabel
	jobLabel
	instanceLabel
	podLabel
	// boundLabel tells the parts of a histogram or summary apart.
	boundLabel

	roleMask = 7
	// isRead is added for a label that a limit reads, or that names the metric, the job or the team.
	isRead = 8
)

func roleOf(name string) role {
	switch name {
	case series.NameLabel:
		return nameLabel
	case "job":
		return jobLabel
	case "instance":
		return instanceLabel
	case "pod":
		return podLabel
	case series.BucketLabel, series.RangeLabel, series.QuantileLabel:
		return boundLabel
	}
	return otherLabel
}

// terms has the sum of a series' terms for each role. The decoder has worked
// them out already, and they are enough to judge most series.
type terms [roleMask + 1]uint64

func (t *terms) add(h series.Hasher, ls series.Labels) {
	for i := range ls {
		if r := roleOf(ls[i].Name); r != otherLabel {
			t[r] += h.TermOf(&ls[i])
		}
	}
}

// layout is the label names that many series have, in the same order.
type layout struct {
	// uses has the labels that mean something.
	uses []labelUse
	size int
	// bounds stands for the names of its bound labels, which decide what part of a histogram a series is.
	bounds uint64
}

type labelUse struct {
	position uint16
	role     role
}

// layouts finds the terms of an entry without listing its labels. It holds nothing of a tenant.
type layouts struct {
	byKey   map[uint64]*layout
	last    *layout
	lastKey uint64
}

const maxLayouts = 2048

// readTerms fills in an offer's terms, and its key among the series that are alike. It fails if that is no valid series.
func (j *judge) readTerms(o *offer) error {
	s := &o.layouts
	all, key := j.batch.LabelTerms(o.entry)
	if key += j.rules.readsDigest; key != s.lastKey {
		s.last, s.lastKey = s.byKey[key], key
	}
	if s.last == nil || s.last.size != len(all) {
		if err := j.readLabels(o); err != nil {
			return err
		}
		if s.byKey == nil || len(s.byKey) == maxLayouts {
			s.byKey = map[uint64]*layout{}
		}
		s.last = j.newLayout(o.labels)
		s.byKey[key] = s.last
	}
	read := s.last.bounds
	for _, use := range s.last.uses {
		term := all[use.position]
		o.terms[use.role&roleMask] += term
		read += bit(use.role >= isRead, term)
	}
	o.alike = series.ID(read).Mixed()
	return nil
}

func (j *judge) newLayout(ls series.Labels) *layout {
	l := &layout{size: len(ls)}
	for i, label := range ls {
		r := roleOf(label.Name)
		if r == boundLabel {
			l.bounds += j.env.Hasher.Text(label.Name)
		}
		if _, found := slices.BinarySearch(j.rules.reads, label.Name); found {
			r += isRead
		}
		if r != otherLabel {
			l.uses = append(l.uses, labelUse{uint16(i), r})
		}
	}
	return l
}
