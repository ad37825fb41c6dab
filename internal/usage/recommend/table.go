package recommend

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/series"
)

// table holds the sampled series of one metric, as the user's own rules leave them.
type table struct {
	name, family string
	// share is the chance that a series is among the rows.
	share float64
	// rewritten is true if one of the user's own rules changes a row, and someDropped if one drops a series.
	rewritten, someDropped bool
	// labels holds each label once, and rows refer to them by index.
	labels []series.Label
	names  map[string]bool
	rows   []row
}

type row struct {
	labels []int32
	// visible holds the labels that selectors may be matched against. It is nil if they may not match the row at all.
	visible []int32
	team    string
}

func (t *table) all() []int {
	rows := make([]int, len(t.rows))
	for i := range rows {
		rows[i] = i
	}
	return rows
}

func (t *table) has(label string) bool { return t.names[label] }

// isNamedLikeCounter is false for _sum and _count, which the guard takes for counters only beside their siblings.
func (t *table) isNamedLikeCounter() bool {
	return strings.HasSuffix(t.name, "_total") || strings.HasSuffix(t.name, series.BucketSuffix)
}

// ids returns a function that identifies a row by some of its labels.
func (t *table) ids(keep usage.LabelSet) func(row int) uint64 {
	terms := make([]uint64, len(t.labels))
	for i, l := range t.labels {
		if keep.Has(l.Name) {
			terms[i] = l.Term
		}
	}
	return func(row int) (id uint64) {
		for _, l := range t.rows[row].labels {
			id += terms[l]
		}
		return id
	}
}

// count estimates how many series some rows stand for once they have only the labels in keep.
// It is exact if the table is complete. Otherwise it is Chao and Lin's estimator, which
// tells from the groups that were met once and twice how many were missed.
func (t *table) count(rows []int, keep usage.LabelSet) float64 {
	met, once, twice := t.groups(rows, keep)
	if t.share >= 1 || once == 0 {
		return met
	}
	estimate := met + once*once/(2*twice+once*t.share/(1-t.share))

	// No group is larger than the other labels have combinations. And most metrics have
	// every combination, so that is believed unless the sample shows too few pairs for it.
	largest, _, _ := t.groups(rows, keep.Complement())
	size := float64(len(rows)) / t.share / estimate
	if !t.rewritten && largest < float64(len(rows))/4 && (size > largest || twice >= 5 && (size-1)*(1+2/math.Sqrt(twice)) > largest-1) {
		return max(met, float64(len(rows))/t.share/largest)
	}
	return estimate
}

// groups counts the sets of rows that agree in some labels: all, those of one row, and those of two.
func (t *table) groups(rows []int, by usage.LabelSet) (all, ofOne, ofTwo float64) {
	idOf, ids := t.ids(by), make([]uint64, len(rows))
	for i, row := range rows {
		ids[i] = idOf(row)
	}
	slices.Sort(ids)
	for start, end := 0, 0; start < len(ids); start = end {
		for end < len(ids) && ids[end] == ids[start] {
			end++
		}
		switch all++; end - start {
		case 1:
			ofOne++
		case 2:
			ofTwo++
		}
	}
	return all, ofOne, ofTwo
}

// keepsOneAsItIs reports whether some row has only labels that stay.
func (t *table) keepsOneAsItIs(rows []int, keep usage.LabelSet) bool {
	removed := t.ids(keep.Complement())
	return slices.ContainsFunc(rows, func(row int) bool { return removed(row) == 0 })
}

// mixesBuckets reports whether histograms with different buckets would be merged. The guard would then keep only those that all have.
func (t *table) mixesBuckets(rows []int, keep usage.LabelSet) bool {
	if !slices.ContainsFunc(bounds.Names, t.has) {
		return false
	}
	type bucket struct{ histogram, bound uint64 }
	histogramOf, boundOf := t.ids(keep.Intersect(bounds.Complement())), t.ids(bounds)
	sources := map[bucket]float64{}
	for _, row := range rows {
		sources[bucket{histogramOf(row), boundOf(row)}]++
	}
	most := map[uint64]float64{}
	for b, n := range sources {
		most[b.histogram] = max(most[b.histogram], n)
	}
	for b, n := range sources {
		// In a sample the counts differ by chance as well.
		if chance := 5 * math.Sqrt(1-t.share); math.Sqrt(most[b.histogram])-math.Sqrt(n) > chance {
			return true
		}
	}
	return false
}

// class is the rows that the same selectors match.
type class struct{ matched, rows []int }

// classes sorts rows by the selectors that match them. Each label is matched once, however many rows have it.
func (t *table) classes(rows []int, selectors []usage.Selector) (classes []class) {
	// A set of selectors has a bit for each.
	words := (len(selectors) + 63) / 64
	asking, needing := map[string][]int{}, map[string][]uint64{}
	everyone, unconditional := make([]uint64, words), make([]uint64, words)
	for i, s := range selectors {
		if everyone[i/64] |= 1 << (i % 64); len(s) == 0 {
			unconditional[i/64] |= 1 << (i % 64)
		}
		for _, m := range s {
			if asking[m.Name] = append(asking[m.Name], i); needing[m.Name] == nil {
				needing[m.Name] = make([]uint64, words)
			}
			if !m.Matches("") {
				needing[m.Name][i/64] |= 1 << (i % 64)
			}
		}
	}
	// Every row starts out refused for each label that it lacks.
	var names []string
	var ifAbsent [][]uint64
	for name, set := range needing {
		names, ifAbsent = append(names, name), append(ifAbsent, set)
	}
	nameOf, refusing := make([]int, len(t.labels)), make([][]uint64, len(t.labels))
	for i, l := range t.labels {
		if nameOf[i] = slices.Index(names, l.Name); nameOf[i] < 0 {
			continue
		}
		refusing[i] = make([]uint64, words)
		for _, s := range asking[l.Name] {
			if !selectors[s].Accepts(l.Name, l.Value) {
				refusing[i][s/64] |= 1 << (s % 64)
			}
		}
	}

	index := map[string]int{}
	matched, refusals := make([]uint64, words), make([][]uint64, len(names))
	var key []byte
	for _, r := range rows {
		visible := t.rows[r].visible
		copy(refusals, ifAbsent)
		for _, l := range visible {
			if nameOf[l] >= 0 {
				refusals[nameOf[l]] = refusing[l]
			}
		}
		if copy(matched, everyone); visible == nil {
			copy(matched, unconditional)
		}
		key = key[:0]
		for w := range matched {
			for _, refused := range refusals {
				matched[w] &^= refused[w]
			}
			key = binary.LittleEndian.AppendUint64(key, matched[w])
		}
		i, ok := index[string(key)]
		if !ok {
			i, index[string(key)] = len(classes), len(classes)
			classes = append(classes, class{matched: members(matched)})
		}
		classes[i].rows = append(classes[i].rows, r)
	}
	return classes
}

func members(set []uint64) (indices []int) {
	for w, word := range set {
		for ; word != 0; word &= word - 1 {
			indices = append(indices, 64*w+bits.TrailingZeros64(word))
		}
	}
	return indices
}
