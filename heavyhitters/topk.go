package heavyhitters

import (
	"cmp"
	"container/heap"
	"fmt"
	"slices"
	"strings"
)

// Item is a key and its estimated count.
type Item struct {
	Key   string
	Count uint64
}

// TopK keeps the k keys with the highest counts in a [CountMin]. A key has one
// place however often it comes, so a hot one can't crowd out the rest. It is not
// safe for concurrent use.
type TopK struct {
	counts CountMin
	top    lightestFirst
	k      int
}

// NewTopK returns an empty sketch. Only sketches with the same arguments merge.
func NewTopK(k int, a Accuracy, seed uint64) *TopK {
	return &TopK{counts: *NewCountMin(a, seed), k: max(k, 1), top: lightestFirst{places: map[string]int{}}}
}

// Add counts a key n times. The key is copied if it is kept.
func (t *TopK) Add(key string, n uint64) {
	count := t.counts.Add(key, n)
	if at, ok := t.top.places[key]; ok {
		t.top.items[at].Count = count
		heap.Fix(&t.top, at)
		return
	}
	if t.top.Len() == t.k {
		if count <= t.top.items[0].Count {
			return
		}
		heap.Pop(&t.top)
	}
	heap.Push(&t.top, Item{strings.Clone(key), count})
}

// Top returns the kept keys, heaviest first.
func (t *TopK) Top() []Item {
	items := slices.Clone(t.top.items)
	for i := range items {
		items[i].Count = t.counts.Count(items[i].Key)
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Key, b.Key)) })
	return items
}

// Fade halves every count, so that recent keys outweigh old ones.
func (t *TopK) Fade() {
	t.counts.Fade()
	t.rank(t.top.items)
}

// Merge adds the counts of other, and keeps the heaviest of the keys that either kept.
func (t *TopK) Merge(other *TopK) error {
	if t.k != other.k {
		return fmt.Errorf("%w: k is %d and %d", ErrMismatch, t.k, other.k)
	}
	if err := t.counts.Merge(&other.counts); err != nil {
		return err
	}
	t.rank(slices.Concat(t.top.items, other.top.items))
	return nil
}

// rank fills the top anew from candidates.
func (t *TopK) rank(candidates []Item) {
	t.top = lightestFirst{places: map[string]int{}}
	for _, item := range candidates {
		t.Add(item.Key, 0)
	}
}

// Bytes returns about the memory that the sketch holds.
func (t *TopK) Bytes() int {
	const entry = 64
	bytes := t.counts.Bytes()
	for _, item := range t.top.items {
		bytes += entry + len(item.Key)
	}
	return bytes
}

// lightestFirst is a heap that knows where each key is.
type lightestFirst struct {
	items  []Item
	places map[string]int
}

func (h *lightestFirst) Len() int           { return len(h.items) }
func (h *lightestFirst) Less(i, j int) bool { return h.items[i].Count < h.items[j].Count }

func (h *lightestFirst) Swap(i, j int) {
	h.items[i], h.items[j] = h.items[j], h.items[i]
	h.places[h.items[i].Key], h.places[h.items[j].Key] = i, j
}

func (h *lightestFirst) Push(x any) {
	item := x.(Item)
	h.places[item.Key] = len(h.items)
	h.items = append(h.items, item)
}

func (h *lightestFirst) Pop() any {
	last := h.items[len(h.items)-1]
	h.items = h.items[:len(h.items)-1]
	delete(h.places, last.Key)
	return last
}
