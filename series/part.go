package series

import "strings"

// PartKind says which part of a classic histogram or summary a series looks like.
type PartKind uint8

// The kinds of part. A name that ends in _sum or _count may also stand alone;
// it is then a family with one part.
const (
	NotAPart PartKind = iota
	Bucket
	Quantile
	Sum
	Count
)

// The labels that tell the parts of one family apart.
const (
	BucketLabel   = "le"
	QuantileLabel = "quantile"
)

// Part places a series in its classic histogram or summary.
type Part struct {
	Kind PartKind
	// Family is the metric name without _bucket, _sum or _count.
	Family string
	// Bound is the value of le or quantile.
	Bound string
}

// PartOf tells from a series' labels what part it is.
func PartOf(ls Labels) Part {
	metric := ls.Metric()
	if family, ok := strings.CutSuffix(metric, "_bucket"); ok {
		if bound := ls.Get(BucketLabel); bound != "" {
			return Part{Kind: Bucket, Family: family, Bound: bound}
		}
	} else if family, ok := strings.CutSuffix(metric, "_sum"); ok {
		return Part{Kind: Sum, Family: family}
	} else if family, ok := strings.CutSuffix(metric, "_count"); ok {
		return Part{Kind: Count, Family: family}
	} else if bound := ls.Get(QuantileLabel); bound != "" {
		return Part{Kind: Quantile, Family: metric, Bound: bound}
	}
	return Part{Family: metric}
}

// FamilyID returns what all parts of one histogram or summary share: the id of
// the series under its family's name, without le or quantile.
func (h Hasher) FamilyID(id ID, ls Labels, part Part) ID {
	for i := range ls {
		switch name := ls[i].Name; {
		case name == NameLabel,
			name == BucketLabel && part.Kind == Bucket,
			name == QuantileLabel && part.Kind == Quantile:
			id -= ID(h.TermOf(&ls[i]))
		}
	}
	return id + ID(h.Term(NameLabel, part.Family))
}
