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
	roles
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
type terms [roles]uint64

func (t *terms) add(h series.Hasher, ls series.Labels) {
	for i := range ls {
		if r := roleOf(ls[i].Name); r != otherLabel {
			t[r] += h.TermOf(&ls[i])
		}
	}
}

// labelTerms is what the terms of an entry's labels tell.
type labelTerms struct {
	terms terms
	// alike is the same for series that agree in the labels that limits read, and layout for those with the same label names.
	alike, layout uint64
	// alikeSlot is that of the class which such a series was given before, or 0.
	alikeSlot uint32
	// hasNames is false if those of its labels are invalid, and the rest is void then.
	hasNames bool
}

// layout says which labels mean something, among those that many series have.
type layout struct {
	key  uint64
	size int
	// bounds stands for the names of its bound labels, which decide what part of a histogram a series is.
	bounds uint64
	// byRole and read have the usual number of labels, so that reading them takes no branch. The second has those
	// that a limit reads, or that name the metric, the job or the team. The rest are in moreBounds and moreRead.
	byRole               [roles]pick
	read                 [4]pick
	moreBounds, moreRead []pick
}

// pick is a label of a layout. The zero pick is none.
type pick struct {
	position uint16
	mask     int8
}

func (p pick) of(terms []uint64) uint64 { return terms[p.position] & uint64(p.mask) }

func sumOf(picks []pick, terms []uint64) (sum uint64) {
	for _, p := range picks {
		sum += p.of(terms)
	}
	return sum
}

// layouts finds the terms of an entry without listing its labels. It holds nothing of a tenant.
type layouts struct {
	byKey  map[uint64]*layout
	recent [512]*layout
}

const maxLayouts = 2048

// read fills in all but alikeSlot.
func (s *layouts) read(d *labelTerms, j *judge, entry int) {
	all, key := j.batch.LabelTerms(entry)
	if d.hasNames = len(all) > 0; !d.hasNames {
		return
	}
	key += j.rules.readsDigest
	recent := &s.recent[key>>32%uint64(len(s.recent))]
	l := *recent
	if l == nil || l.key != key || l.size != len(all) {
		l = s.find(j, key, entry, len(all))
		*recent = l
	}
	t, p := &d.terms, &l.byRole
	t[nameLabel], t[jobLabel], t[instanceLabel], t[podLabel] = p[nameLabel].of(all), p[jobLabel].of(all), p[instanceLabel].of(all), p[podLabel].of(all)
	t[boundLabel] = p[boundLabel].of(all) + sumOf(l.moreBounds, all)
	read := l.read[0].of(all) + l.read[1].of(all) + l.read[2].of(all) + l.read[3].of(all) + sumOf(l.moreRead, all)
	d.alike, d.layout = l.bounds+read, key
}

func (s *layouts) find(j *judge, key uint64, entry, size int) *layout {
	if l := s.byKey[key]; l != nil && l.size == size {
		return l
	}
	if s.byKey == nil || len(s.byKey) == maxLayouts {
		s.byKey = map[uint64]*layout{}
	}
	l := &layout{key: key, size: size}
	var read []pick
	for n := range size {
		name, p := j.batch.Label(entry, n).Name, pick{uint16(n), -1}
		r := roleOf(name)
		if r == boundLabel {
			l.bounds += j.env.Hasher.Text(name)
		}
		if r == boundLabel && l.byRole[r].mask != 0 {
			l.moreBounds = append(l.moreBounds, p)
		} else {
			l.byRole[r] = p
		}
		if _, found := slices.BinarySearch(j.rules.reads, name); found {
			read = append(read, p)
		}
	}
	l.moreRead = read[copy(l.read[:], read):]
	s.byKey[key] = l
	return l
}
