package cardinality

import (
	"encoding/binary"
	"unicode/utf8"
	"unsafe"
)

// MaxText is the length up to which a label value is kept whole. A longer one is
// counted like any other, and shown cut short: longer than this, and ending in "…".
const MaxText = 512

func cutText(text string) string {
	if len(text) <= MaxText {
		return text
	}
	end := MaxText + 1
	for end > MaxText-2 && end < len(text) && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "…"
}

// keptText is a string in one word and one object, its length first. There are very many, and the collector has to visit each.
type keptText struct{ start *[2]byte }

func keep(text string) keptText {
	data := append(binary.LittleEndian.AppendUint16(make([]byte, 0, 3+len(text)), uint16(len(text))), text...)
	return keptText{(*[2]byte)(data)}
}

func (t keptText) String() string {
	return unsafe.String((*byte)(unsafe.Add(unsafe.Pointer(t.start), 2)), binary.LittleEndian.Uint16(t.start[:]))
}

// textPool lets tables share recent texts, since a target's metrics mostly have the
// same labels. It only saves memory, and starts afresh when it is full.
type textPool struct {
	texts map[string]keptText
	bytes int
}

// copy returns a text that borrows nothing, and reports whether another table has paid for it.
func (p *textPool) copy(text string) (kept keptText, shared bool) {
	const maxBytes, entryBytes = 160 << 10, 64
	if kept, shared = p.texts[text]; shared {
		return kept, true
	}
	if p.texts == nil {
		p.texts = map[string]keptText{}
	} else if p.bytes += entryBytes + len(text); p.bytes > maxBytes {
		clear(p.texts)
		p.bytes = 0
	}
	kept = keep(text)
	p.texts[kept.String()] = kept
	return kept, false
}
