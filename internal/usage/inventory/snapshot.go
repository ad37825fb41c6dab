package inventory

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// Metric is the sample of one metric at one time.
type Metric struct {
	Name string
	// Share is the chance that a series is in the sample. It is 1 if all are.
	Share float64

	rows      rowLog
	threshold uint64
	labels    labelTexts
}

// Snapshot returns the metrics in order of name. It copies no series.
func (v *Inventory) Snapshot() []Metric {
	v.mu.Lock()
	metrics := make([]Metric, 0, len(v.metrics))
	for _, m := range v.metrics {
		metrics = append(metrics, Metric{Name: m.name, Share: shareOf(m.complete), rows: m.rows, threshold: m.complete, labels: v.labels.texts})
	}
	v.mu.Unlock()
	slices.SortFunc(metrics, func(a, b Metric) int { return strings.Compare(a.Name, b.Name) })
	return metrics
}

// Series yields the sampled series, with their terms. Each overwrites the one before.
func (m Metric) Series() iter.Seq[series.Labels] {
	return func(yield func(series.Labels) bool) {
		var ls series.Labels
		var newest newestRows
		newest.fill(&m.rows, m.threshold)
		for r := range newest.take(m.rows, m.threshold) {
			ls = ls[:0]
			for n := range r.labels() {
				ls = append(ls, m.labels.get(n))
			}
			if !yield(ls) {
				return
			}
		}
	}
}

// labelTexts holds labels with no pointer for the collector to follow: for each its term,
// the length of its name, its name and its value. It is only appended to, so a copy stays as it is.
type labelTexts struct {
	starts []uint32
	data   []byte
}

func (t *labelTexts) size() int { return 4*cap(t.starts) + cap(t.data) }

// add returns the label's number, from 1.
func (t *labelTexts) add(l *series.Label) uint32 {
	t.starts = append(t.starts, uint32(len(t.data)))
	t.data = binary.AppendUvarint(binary.LittleEndian.AppendUint64(t.data, l.Term), uint64(len(l.Name)))
	t.data = append(append(t.data, l.Name...), l.Value...)
	return uint32(len(t.starts))
}

func (t *labelTexts) get(number uint64) series.Label {
	data := t.data
	if int(number) < len(t.starts) {
		data = data[:t.starts[number]]
	}
	data = data[t.starts[number-1]:]
	nameBytes, n := binary.Uvarint(data[8:])
	text := unsafe.String(unsafe.SliceData(data), len(data))[8+n:]
	return series.Label{Name: text[:nameBytes], Value: text[nameBytes:], Term: binary.LittleEndian.Uint64(data)}
}
