package inventory

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// Metric is the sample of one metric at one time.
type Metric struct {
	Name string
	// Share is the chance that a series is in the sample. It is 1 if all are.
	Share float64

	rows      []byte
	threshold uint64
	labels    []series.Label
}

// Snapshot returns the metrics in order of name. It copies no series.
func (v *Inventory) Snapshot() []Metric {
	v.mu.Lock()
	metrics := make([]Metric, 0, len(v.metrics))
	for _, m := range v.metrics {
		metrics = append(metrics, Metric{Name: m.name, Share: shareOf(m.complete), rows: m.rows, threshold: m.complete, labels: v.labels.labels})
	}
	v.mu.Unlock()
	slices.SortFunc(metrics, func(a, b Metric) int { return strings.Compare(a.Name, b.Name) })
	return metrics
}

// Series yields the sampled series, with their terms. Each overwrites the one before.
func (m Metric) Series() iter.Seq[series.Labels] {
	return func(yield func(series.Labels) bool) {
		var ls series.Labels
		for _, row := range rowsIn(m.rows, m.threshold) {
			ls = ls[:0]
			for n := range numbersIn(row) {
				ls = append(ls, m.labels[n-1])
			}
			if !yield(ls) {
				return
			}
		}
	}
}

// rowsIn yields the hash and the labels' numbers of each row up to a threshold.
func rowsIn(rows []byte, threshold uint64) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for rest := rows; len(rest) > 0; {
			hash := binary.LittleEndian.Uint64(rest)
			length, n := binary.Uvarint(rest[8:])
			row := rest[8+n:][:length]
			if rest = rest[8+n+len(row):]; hash <= threshold && !yield(hash, row) {
				return
			}
		}
	}
}

func numbersIn(row []byte) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest := row; len(rest) > 0; {
			number, n := binary.Uvarint(rest)
			if rest = rest[n:]; !yield(number) {
				return
			}
		}
	}
}
