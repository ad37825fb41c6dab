package cardinality

import (
	"slices"
	"unsafe"
)

// valueSet numbers the label values of a table, those of all labels together.
type valueSet struct {
	terms  keySet
	values []value
	names  []labelName
	// texts has those that were kept, and textBytes their size unless they are shared.
	texts     []keptText
	textBytes int
}

type value struct {
	// text is its place in texts plus one, or 0.
	text   uint16
	name   uint8
	shared bool
}

type labelName struct {
	name string
	// unranked counts the values gained since the tracker last ranked its drivers.
	unranked int32
	hidden   bool
}

// findName returns the place of a label, or -1.
func (s *valueSet) findName(name string) int {
	return slices.IndexFunc(s.names, func(n labelName) bool { return n.name == name })
}

// addName adds a label that the set lacks, whose name it copies if there is a pool.
// It returns -1 if there is no room for it.
func (s *valueSet) addName(n labelName, pool *textPool) int {
	if len(s.names) >= MaxLabels || len(n.name) > maxNameLength {
		return -1
	}
	if pool != nil {
		kept, _ := pool.copy(n.name)
		n.name = kept.String()
	}
	s.names, s.textBytes = append(withRoom(s.names, 1), n), s.textBytes+len(n.name)
	return len(s.names) - 1
}

// add numbers a value that the set lacks. It returns -1 if there is no room for it or its label.
func (s *valueSet) add(term uint32, label labelName, pool *textPool) int {
	name := s.findName(label.name)
	if name < 0 {
		name = s.addName(label, pool)
	}
	if name < 0 || len(s.values) >= maxKeys {
		return -1
	}
	s.values = append(withRoom(s.values, 1), value{name: uint8(name)})
	return s.terms.add(term)
}

func (s *valueSet) reserve(values int) {
	s.terms.reserve(values)
	s.values = slices.Grow(s.values, values)
}

func (s *valueSet) text(number int) string {
	if at := s.values[number].text; at > 0 {
		return s.texts[at-1].String()
	}
	return ""
}

// describe gives a value its text, unless it has one. An empty text is a hidden one.
func (s *valueSet) describe(number int, text string, pool *textPool) {
	if v := &s.values[number]; text == "" {
		s.names[v.name].hidden = true
	} else if v.text == 0 {
		text, shared := pool.copy(cutText(text))
		s.keepText(v, text, shared)
	}
}

func (s *valueSet) keepText(v *value, text keptText, shared bool) {
	s.texts = append(withRoom(s.texts, 1), text)
	if v.text, v.shared = uint16(len(s.texts)), shared; !shared {
		s.textBytes += 8 + len(text.String())
	}
}

// copyValue returns the number here of another set's value, or -1 if there is no room for it.
func (s *valueSet) copyValue(from *valueSet, theirs int) (number int) {
	term, v := from.terms.keys[theirs], from.values[theirs]
	if number = s.terms.find(term); number < 0 {
		number = s.add(term, from.names[v.name], nil)
	}
	if number >= 0 && v.text > 0 && s.values[number].text == 0 {
		s.keepText(&s.values[number], from.texts[v.text-1], v.shared)
	}
	return number
}

func (s *valueSet) forgetText() {
	s.texts, s.textBytes = nil, 0
	for i := range s.names {
		s.names[i].hidden, s.textBytes = false, s.textBytes+len(s.names[i].name)
	}
	for i := range s.values {
		s.values[i].text = 0
	}
}

func (s *valueSet) bytes() int {
	return s.terms.bytes() + cap(s.values)*int(unsafe.Sizeof(value{})) + cap(s.names)*int(unsafe.Sizeof(labelName{})) +
		8*cap(s.texts) + s.textBytes
}
