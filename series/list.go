package series

import (
	"math"
	"slices"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/value"
)

// BatchOf returns a batch with one sample of the value 0 for each of some valid label sets,
// or a stale marker where the caller sets [Entry.Stale]. replicas, unless nil, has the
// replica labels of each, which the sets lack.
func BatchOf(h Hasher, sets, replicas []Labels, timestamp int64) Batch {
	l := &list{hasher: h, sets: sets, replicas: replicas, timestamp: timestamp, entries: make([]Entry, len(sets))}
	for i, ls := range sets {
		l.entries[i] = Entry{ID: h.ID(ls), Replica: uint64(h.ID(l.ReplicaLabels(nil, i))), Samples: 1}
	}
	return Batch{l.entries, l}
}

type list struct {
	hasher         Hasher
	entries        []Entry
	sets, replicas []Labels
	timestamp      int64
	terms          []uint64
}

func (l *list) Labels(dst Labels, i int) (Labels, error) { return append(dst, l.sets[i]...), nil }

func (l *list) LabelTerms(i int) (terms []uint64, layout uint64) {
	l.terms = l.terms[:0]
	for j := range l.sets[i] {
		label := &l.sets[i][j]
		l.terms, layout = append(l.terms, l.hasher.TermOf(label)), Mix(layout, l.hasher.Text(label.Name))
	}
	return l.terms, layout
}

func (l *list) Label(i, n int) Label { return l.sets[i][n] }

func (l *list) ReplicaLabels(dst Labels, i int) Labels {
	if l.replicas == nil {
		return dst
	}
	return append(dst, l.replicas[i]...)
}

func (l *list) Terms(i int, names []string) (sum uint64) {
	for j, label := range l.sets[i] {
		if slices.Contains(names, label.Name) {
			sum += l.hasher.TermOf(&l.sets[i][j])
		}
	}
	return sum
}

func (l *list) Samples(dst []Sample, i int) []Sample {
	s, _ := l.Last(i)
	return append(dst, s)
}

func (l *list) Last(i int) (Sample, bool) {
	if l.OnlyStale(i) {
		return Sample{l.timestamp, math.Float64frombits(value.StaleNaN)}, true
	}
	return Sample{Timestamp: l.timestamp}, true
}

func (l *list) Timestamp(int) int64  { return l.timestamp }
func (l *list) OnlyStale(i int) bool { return l.entries[i].Stale }

func (*list) StartTimestamp(int) int64                               { return 0 }
func (*list) Check(int) error                                        { return nil }
func (*list) Type(int) model.MetricType                              { return model.MetricTypeUnknown }
func (*list) Histograms(dst []Histogram, _ int) ([]Histogram, error) { return dst, nil }
func (*list) Exemplars(dst []Exemplar, _ int, _ *Edit) []Exemplar    { return dst }
