package cardinality

import (
	"strings"
	"unicode/utf8"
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

// textPool lets tables share recent texts, since a target's metrics mostly have the
// same labels. It only saves memory, and starts afresh when it is full.
type textPool struct {
	texts map[string]*string
	bytes int
}

// copy returns a text that borrows nothing, and reports whether another table has paid for it.
func (p *textPool) copy(text string) (kept *string, shared bool) {
	const maxBytes, entryBytes = 160 << 10, 64
	if kept, shared = p.texts[text]; shared {
		return kept, true
	}
	if p.texts == nil {
		p.texts = map[string]*string{}
	} else if p.bytes += entryBytes + len(text); p.bytes > maxBytes {
		clear(p.texts)
		p.bytes = 0
	}
	kept = new(strings.Clone(text))
	p.texts[*kept] = kept
	return kept, false
}
