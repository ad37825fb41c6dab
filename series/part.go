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
	// RangeLabel is VictoriaMetrics's bucket label. Its buckets are not cumulative,
	// and each appears with its first observation.
	RangeLabel = "vmrange"
)

// What the names of the parts end in. A quantile has its family's name.
const (
	BucketSuffix = "_bucket"
	SumSuffix    = "_sum"
	CountSuffix  = "_count"
)

// Name returns the metric name of a part of this kind.
func (k PartKind) Name(family string) string {
	return family + [...]string{Bucket: BucketSuffix, Sum: SumSuffix, Count: CountSuffix}[k]
}

// IsBoundLabel reports whether a label tells the parts of a family apart.
func IsBoundLabel(name string) bool {
	return name == BucketLabel || name == QuantileLabel || name == RangeLabel
}

// Part places a series in its classic histogram or summary.
type Part struct {
	Kind PartKind
	// Family is the metric name without _bucket, _sum or _count.
	Family string
	// BoundLabel is le, vmrange or quantile, and Bound its value. Other parts have neither.
	BoundLabel, Bound string
}

// PartOf tells from a series' labels what part it is.
func PartOf(ls Labels) Part {
	metric := ls.Metric()
	if family, ok := strings.CutSuffix(metric, BucketSuffix); ok {
		for _, name := range [...]string{BucketLabel, RangeLabel} {
			if bound := ls.Get(name); bound != "" {
				return Part{Kind: Bucket, Family: family, BoundLabel: name, Bound: bound}
			}
		}
	} else if family, ok := strings.CutSuffix(metric, SumSuffix); ok {
		return Part{Kind: Sum, Family: family}
	} else if family, ok := strings.CutSuffix(metric, CountSuffix); ok {
		return Part{Kind: Count, Family: family}
	} else if bound := ls.Get(QuantileLabel); bound != "" {
		return Part{Kind: Quantile, Family: metric, BoundLabel: QuantileLabel, Bound: bound}
	}
	return Part{Family: metric}
}

// FamilyID returns what all parts of one histogram or summary share: the id of
// the series under its family's name, without its bound.
func (h Hasher) FamilyID(id ID, ls Labels, part Part) ID {
	for i := range ls {
		if name := ls[i].Name; name == NameLabel || name == part.BoundLabel {
			id -= ID(h.TermOf(&ls[i]))
		}
	}
	return id + ID(h.Term(NameLabel, part.Family))
}

// PartOfName is [PartOf] for a metric name alone. It takes a name that ends in _bucket for a bucket's.
func PartOfName(metric string) Part {
	return PartOf(Labels{{Name: NameLabel, Value: metric}, {Name: BucketLabel, Value: "+Inf"}})
}

// NamesOfParts returns the metric names that the parts of a family can have.
func NamesOfParts(family string) []string {
	return []string{family, Bucket.Name(family), Sum.Name(family), Count.Name(family)}
}
