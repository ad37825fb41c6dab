package heavyhitters

import (
	"cmp"
	"slices"
	"strings"
)

// Item is a key and its estimated count.
type Item struct {
	Key   string
	Count uint64
}

// TopK keeps the k keys with the highest counts in a [CountMin]. A key that comes
// late gets in as soon as its estimate is among them. It is not safe for concurrent use.
type TopK struct {
	counts CountMin
	// keys grows to 2k and is then cut back to the k heaviest, of which least is the lowest count.
	keys  map[string]bool
	least uint64
	k     int
}

// NewTopK returns an empty sketch. Only sketches with the same arguments merge.
func NewTopK(k int, a Accuracy, seed uint64) *TopK {
	return &TopK{counts: *NewCountMin(a, seed), keys: map[string]bool{}, k: max(k, 1)}
}

// Add counts a key n times. The key is copied if it is kept.
func (t *TopK) Add(key string, n uint64) {
	if t.counts.Add(key, n) <= t.least || t.keys[key] {
		return
	}
	if t.keys[strings.Clone(key)] = true; len(t.keys) >= 2*t.k {
		top := t.Top()
		clear(t.keys)
		for _, item := range top {
			t.keys[item.Key], t.least = true, item.Count
		}
	}
}

// Count returns the estimate for any key, also one that is not among the heaviest.
func (t *TopK) Count(key string) uint64 { return t.counts.Count(key) }

// Top returns the heaviest keys, heaviest first.
func (t *TopK) Top() []Item {
	items := make([]Item, 0, len(t.keys))
	for key := range t.keys {
		items = append(items, Item{key, t.counts.Count(key)})
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Key, b.Key)) })
	return items[:min(len(items), t.k)]
}

// Fade halves every count, so that recent keys outweigh old ones.
func (t *TopK) Fade() {
	t.counts.Fade()
	t.least /= 2
}

// Merge adds the counts of other, and keeps the heaviest of the keys that either kept.
func (t *TopK) Merge(other *TopK) error {
	if t.k != other.k || t.counts.Merge(&other.counts) != nil {
		return ErrMismatch
	}
	for key := range other.keys {
		t.Add(key, 0)
	}
	return nil
}

// Bytes returns about the memory that the sketch holds.
func (t *TopK) Bytes() int {
	const usualEntry = 96
	return t.counts.Bytes() + usualEntry*len(t.keys)
}
