package series

import (
	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/histogram"
)

// Batch is the series of one write, whatever protocol brought them. Ids are at
// hand, and all else is read on demand. It is for one goroutine at a time.
type Batch struct {
	Entries []Entry
	Reader
}

// Entry is one series in a batch. A series may have several entries.
type Entry struct {
	// ID leaves out replica labels and labels with empty values. An invalid
	// series never has the id of a valid one.
	ID ID
	// Replica is the sum of the terms of its replica labels, or zero.
	Replica                        uint64
	Samples, Histograms, Exemplars uint32
	// Delta is true if each sample is the rise since the one before, as OTLP may send it.
	Delta bool
	// Stale is true if the last sample or histogram is a stale marker.
	Stale bool
}

// LabelReader reads the labels of entry i of a batch. The strings that it returns
// borrow from the write, and are void once that has been answered.
type LabelReader interface {
	// Check says why the entry is no valid series, without quoting a label value.
	Check(i int) error
	// Labels appends the labels as offered: sorted, with their terms, and without
	// replica labels and empty values. It fails as Check does.
	Labels(dst Labels, i int) (Labels, error)
	// LabelTerms is the quick way, and checks no value. It returns the terms of those labels, or none if their names
	// are invalid. They are void at its next call. Entries with the same layout have the same label names.
	LabelTerms(i int) (terms []uint64, layout uint64)
	// Label returns the label of the nth of those terms. Its value is valid only if Check says so.
	Label(i, n int) Label
}

// Reader reads all of entry i, and borrows as a [LabelReader] does.
type Reader interface {
	LabelReader
	// ReplicaLabels appends the replica labels, sorted.
	ReplicaLabels(dst Labels, i int) Labels
	// Terms sums the terms of those of the named labels that a valid entry has.
	// The slice must not change during the write, and it is fastest to pass the same one.
	Terms(i int, names []string) uint64
	// Type is the type that the entry itself states, and else unknown.
	Type(i int) model.MetricType

	Samples(dst []Sample, i int) []Sample
	// Last returns the last float sample, if there is one.
	Last(i int) (Sample, bool)
	// Histograms appends the native histograms, which borrow nothing. It fails if one is invalid.
	Histograms(dst []Histogram, i int) ([]Histogram, error)
	// Exemplars appends the exemplars, without the labels that edit, which may be nil, removes or replaces.
	Exemplars(dst []Exemplar, i int, edit *Edit) []Exemplar
	// Timestamp is the time of the newest sample or histogram, or zero if there is none.
	Timestamp(i int) int64
	// StartTimestamp is when the rise in the first sample or histogram of a delta began, or zero if that is not known.
	StartTimestamp(i int) int64
	// OnlyStale reports whether there are samples or histograms, and all are stale markers.
	OnlyStale(i int) bool
}

// Sample is a float sample.
type Sample struct {
	Timestamp int64
	Value     float64
}

// Histogram is a native histogram sample.
type Histogram struct {
	Timestamp int64
	Value     *histogram.FloatHistogram
}

// Exemplar is an example of what a series measures.
type Exemplar struct {
	Labels    Labels
	Timestamp int64
	Value     float64
}
