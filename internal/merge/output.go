package merge

import (
	"iter"
	"strings"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

// Series is a series that the aggregator emits. It borrows nothing.
type Series struct {
	// ID is the same for the same labels, also after a restart. Its high half is its family.
	ID uint64
	// Credentials are those of its sources' sender.
	Credentials uint64
	// Replica is equal for the series that may share a request: those of one replica of one HA pair.
	Replica uint64
	// Labels are sorted. Most are shared with other series.
	Labels []*series.Label
	// Rewrites is the digest of the rewrites that last led to these labels, or 0 for labels that a
	// series has left. Under other rewrites they may hold a removed value. Writes change it.
	Rewrites uint64

	bytes int32
}

// Family is the same for the parts of a histogram, which must reach the storage together.
func (s *Series) Family() uint32 { return uint32(s.ID >> 32) }

// AppendLabels appends the series' labels to dst.
func (s *Series) AppendLabels(dst series.Labels) series.Labels {
	for _, l := range s.Labels {
		dst = append(dst, *l)
	}
	return dst
}

// Sample is a sample that the aggregator emits.
type Sample struct {
	Series    *Series
	Timestamp int64
	Value     float64
	// Extra is nil for a plain float.
	Extra *Extra
}

// Extra is what few samples have.
type Extra struct {
	// Histogram, if set, takes the place of the value.
	Histogram *histogram.FloatHistogram
	Exemplars []series.Exemplar
}

// Output is what the aggregator has emitted since it was last asked.
type Output struct {
	// Journal has records for [Aggregator.Load]. They must be written before the samples are sent,
	// and are valid until the next Collect.
	Journal [][]byte
	// Types are records for the table of types.
	Types [][]byte
	// Samples are in order for each series.
	Samples []Sample
	// Interval is the longest scrape interval among them, in milliseconds.
	Interval int64
	// Series is about how many merged series there are.
	Series int
	// Incomplete counts the groups that have lost their first scrape, or the rest of a late rise.
	Incomplete int
	// Released is as in [Batch].
	Released uint64
}

// outbox gathers the next Output.
type outbox struct {
	Output
	journal outputWriter
	alone   record.Writer
}

// noteAlone lets the source of a passthrough series be known after a crash.
func (o *outbox) noteAlone(p *passthrough) {
	p.flags |= lostLabels
	writeAlone(&o.alone, p)
}

func (o *outbox) add(s *Series, timestamp int64, v float64, extra *Extra) {
	o.Samples = append(Grow(o.Samples, 1), Sample{s, timestamp, v, extra})
}

// output is what is known of one set of labels that is merged, in any replica and for any sender.
// It outlives its groups, since a source that returned alone would otherwise pass, and look like a jump.
type output struct {
	// groups leads to the others through [group.sibling].
	groups *group
	// floor is the newest timestamp that groups which are gone may have left in the storage.
	floor int64
	// idleSince is the tick at which its last group went.
	idleSince uint32
	// firstValues is the [sizeOf] of the largest usual first value, or 0.
	// Under a [groupKey.numberKey] it holds a sender's number instead.
	firstValues uint8
	spelling    spelling
	// slowest is the longest scrape interval among its sources, in sixteenths of a tick.
	slowest uint8
	// merged is false while all its groups are held.
	merged bool
}

func (o *output) all() iter.Seq[*group] {
	return func(yield func(*group) bool) {
		for g := o.groups; g != nil && yield(g); g = g.sibling {
		}
	}
}

// outputWriter makes a record of merged outputs: for each its key, the difference
// of its newest timestamp from the one before, its firstValues, its spelling and its slowest.
type outputWriter struct {
	record.Writer
	last int64
}

func (w *outputWriter) begin() {
	if w.Len() == 0 {
		w.Byte(recordOutputs)
	}
}

func (w *outputWriter) add(key uint64, o *output, newest int64) {
	w.begin()
	step := newest - w.last
	w.Word(key)
	w.Number(uint64(step<<1 ^ step>>63))
	w.Byte(o.firstValues)
	w.Byte(byte(o.spelling))
	w.Byte(o.slowest)
	w.last = newest
}

// labelCache lets series that are made at about the same time share their labels,
// most of which are alike. It is made once a tenant has many merged series.
type labelCache struct {
	recent *[4096]*series.Label
	misses int
}

const (
	// Longer labels are left out of the cache, which might be the last to hold them.
	maxSharedLabel = 256
	labelBytes     = 64
	seriesBytes    = 64
)

func (c *labelCache) newSeries(h series.Hasher, ls series.Labels) *Series {
	if c.misses++; c.misses == 256 && c.recent == nil {
		c.recent = new([4096]*series.Label)
	}
	s := &Series{Labels: make([]*series.Label, len(ls))}
	bytes := seriesBytes + 8*len(ls)
	for i := range ls {
		l, shared, term := &ls[i], &s.Labels[i], h.TermOf(&ls[i])
		s.ID += term
		if c.recent != nil && len(l.Name)+len(l.Value) <= maxSharedLabel {
			shared = &c.recent[term%uint64(len(c.recent))]
		}
		if *shared == nil || (*shared).Term != term {
			*shared = &series.Label{Name: strings.Clone(l.Name), Value: strings.Clone(l.Value), Term: term}
			bytes += labelBytes + len(l.Name) + len(l.Value)
		}
		s.Labels[i] = *shared
	}
	family := series.ID(s.ID)
	if part := series.PartOf(ls); part.Kind != series.NotAPart {
		family = h.FamilyID(family, ls, part)
	}
	s.ID, s.bytes = family.Mixed()<<32|s.ID>>32, int32(bytes)
	return s
}
