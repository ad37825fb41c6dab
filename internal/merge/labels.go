package merge

import (
	"encoding/binary"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// packedLabels is a label set in one string: each name and value after its length.
type packedLabels string

// packedSize is exact where every name and value is shorter than 128 bytes.
func packedSize(ls series.Labels) (n int) {
	for _, l := range ls {
		n += 2 + len(l.Name) + len(l.Value)
	}
	return n
}

func pack(ls series.Labels) packedLabels {
	text := make([]byte, 0, 1024)
	for _, l := range ls {
		text = appendText(appendText(text, l.Name), l.Value)
	}
	return packedLabels(text)
}

// unpack appends the labels, which borrow from p.
func (p packedLabels) unpack(dst series.Labels) series.Labels {
	for rest := string(p); rest != ""; {
		var l series.Label
		l.Name, rest = cutText(rest)
		l.Value, rest = cutText(rest)
		dst = append(dst, l)
	}
	return dst
}

func cutText(s string) (text, rest string) {
	n, width := uint64(s[0]), 1
	if n >= 0x80 {
		n, width = binary.Uvarint([]byte(s[:min(len(s), binary.MaxVarintLen64)]))
	}
	return s[width : width+int(n)], s[width+int(n):]
}

// sharedLabels is a label set that has its labels in common with others. Nothing may change them.
type sharedLabels []*series.Label

func (s sharedLabels) unpack(dst series.Labels) series.Labels {
	for _, l := range s {
		dst = append(dst, *l)
	}
	return dst
}

func (s sharedLabels) metric() string {
	var buffer [24]series.Label
	return s.unpack(buffer[:0]).Metric()
}

// recentLabels lets outputs that are made at about the same time share their labels, most of
// which are alike. It is a cache by term, and is started only for a tenant with many groups.
type recentLabels [4096]*series.Label

const (
	groupsThatShare = 256
	// Longer labels are left out of the cache, which might be the last to hold them.
	maxSharedLabel = 256
	// ownLabelBytes is what a label costs besides its text and a pointer to it.
	ownLabelBytes = 64
)

// share copies a label set. bytes includes all its text, since those who share it may end first.
func (m *Merger) share(ls series.Labels) (shared sharedLabels, bytes int) {
	if m.recent == nil && len(m.groups.list) >= groupsThatShare {
		m.recent = new(recentLabels)
		m.memory.add(sizeOf[recentLabels]())
	}
	shared, bytes = make(sharedLabels, len(ls)), packedSize(ls)+len(ls)*sizeOf[*series.Label]()
	for i := range ls {
		l, slot := &ls[i], &shared[i]
		if m.recent != nil && len(l.Name)+len(l.Value) <= maxSharedLabel {
			slot = &m.recent[m.hasher.TermOf(l)%uint64(len(m.recent))]
		}
		if known := *slot; known == nil || known.Name != l.Name || known.Value != l.Value {
			*slot = &series.Label{Name: strings.Clone(l.Name), Value: strings.Clone(l.Value)}
			bytes += ownLabelBytes
		}
		shared[i] = *slot
	}
	return shared, bytes
}
