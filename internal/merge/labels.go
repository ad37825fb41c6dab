package merge

import (
	"encoding/binary"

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

func (p packedLabels) metric() string {
	var buffer [24]series.Label
	return p.unpack(buffer[:0]).Metric()
}
