package usage

import (
	"slices"

	"github.com/cardguard/cardguard/policy"
)

// Merge is the way in which series may be merged without changing an answer.
type Merge uint8

// The ways.
const (
	// Never is for a query that needs the series as they are.
	Never Merge = iota
	AsCounter
	AsSum
	AsMin
	AsMax
	// AnyWay is for a query that only asks which series exist.
	AnyWay
)

func (m Merge) String() string { return [...]string{"never", "counter", "sum", "min", "max", "any"}[m] }

// MergeOf returns the way that an entry under "merges" stands for.
func MergeOf(as policy.MergeAs) Merge {
	return [...]Merge{policy.AsCounter: AsCounter, policy.AsSum: AsSum, policy.AsMin: AsMin, policy.AsMax: AsMax}[as]
}

// Allows reports whether series that are merged in that way meet the need.
func (m Merge) Allows(way Merge) bool { return m == AnyWay || m != Never && m == way }

// Need is what a query needs of the series that one of its selectors matches.
type Need struct {
	Merge  Merge
	Labels LabelSet
	// Overwritten names the labels that the query sets. If merged series had one,
	// it might be all that tells them apart, and setting it would fail the query.
	Overwritten []string
}

// whole is the need for series as they are.
var whole = Need{Merge: Never, Labels: AllLabels}

// IsWhole reports whether the series must stay as they are.
func (n Need) IsWhole() bool { return n.Merge == Never || n.Labels.Covers(AllLabels) }

func (n Need) with(labels LabelSet) Need {
	n.Labels = n.Labels.Union(labels)
	return n
}

func (n Need) overwriting(names ...string) Need {
	n.Overwritten = slices.Concat(n.Overwritten, names)
	return n
}

// LabelSet is some label names, or all but some. The zero set is empty.
type LabelSet struct {
	AllBut bool
	// Names is sorted.
	Names []string
}

// AllLabels holds every name.
var AllLabels = LabelSet{AllBut: true}

// LabelsNamed returns the set of these names.
func LabelsNamed(names ...string) LabelSet {
	return LabelSet{Names: slices.Compact(slices.Sorted(slices.Values(names)))}
}

// Has reports whether the name is in the set.
func (s LabelSet) Has(name string) bool { return slices.Contains(s.Names, name) != s.AllBut }

// Complement returns the names that are not in the set.
func (s LabelSet) Complement() LabelSet { return LabelSet{AllBut: !s.AllBut, Names: s.Names} }

// Union returns the names that are in either set.
func (s LabelSet) Union(t LabelSet) LabelSet {
	out := LabelsNamed(slices.Concat(s.Names, t.Names)...)
	out.AllBut = s.AllBut || t.AllBut
	out.Names = slices.DeleteFunc(out.Names, func(name string) bool { return (s.Has(name) || t.Has(name)) == out.AllBut })
	return out
}

// Intersect returns the names that are in both sets.
func (s LabelSet) Intersect(t LabelSet) LabelSet {
	return s.Complement().Union(t.Complement()).Complement()
}

// IsEmpty reports whether the set holds no name.
func (s LabelSet) IsEmpty() bool { return !s.AllBut && len(s.Names) == 0 }

// Covers reports whether every name of t is in s.
func (s LabelSet) Covers(t LabelSet) bool {
	if t.AllBut {
		return s.AllBut && !slices.ContainsFunc(s.Names, t.Has)
	}
	return !slices.ContainsFunc(t.Names, s.Complement().Has)
}
