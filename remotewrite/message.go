package remotewrite

import (
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// message is a decompressed body, and where its series are. It reads all but labels.
type message struct {
	version Version
	// buffer goes on for slackBytes after data, which borrows from it.
	buffer []byte
	data   string

	entries   []series.Entry
	locations []location // one for each entry
	symbols   []symbol   // in 2.0

	hasMetadata      bool // in the list of 1.0
	hasUnknownFields bool // at the top of 2.0
}

// location says where an entry is in its message. It has no pointer for the collector to follow.
type location struct {
	layout uint64 // the hash of its label names in their order
	// Offsets: of the series, and of the end of the plain labels that it starts with.
	start, labelsEnd, end uint32
	// Where its labels are among those that the labelReader has kept, if they are.
	firstKept  uint32
	keptLabels uint8
	headBytes  uint8 // of the tag and length before start
	declared   uint8 // the number of the type from [Request.Declare]
	validity   validity
	// textKiB is the size of the symbols that a 2.0 entry refers to, up to 255.
	textKiB uint8

	unsorted      bool // its labels are out of order, or one has no value
	scattered     bool // it may have labels after labelsEnd
	customBuckets bool // one of its native histograms has them
}

type validity uint8

const (
	unchecked validity = iota // its names are valid, and its values yet to be checked
	valid
	badNames
	dangling // it refers to a symbol that is not there
)

// symbol is one string of a 2.0 request, hashed once however often it is used.
type symbol struct {
	hash          uint64
	start, length uint32
}

func (m *message) text(ref uint32) string {
	s := &m.symbols[ref]
	return m.data[s.start : s.start+s.length]
}

// dataFields returns the part of an entry that has all but its plain labels.
func (m *message) dataFields(at *location) string { return m.data[at.labelsEnd:at.end] }

// span is a range of a message's bytes.
type span struct{ start, end uint32 }

func (m *message) slice(s span) string { return m.data[s.start:s.end] }

// spanOf finds a string that is empty or borrowed from the message.
func (m *message) spanOf(s string) span {
	if s == "" {
		return span{}
	}
	start := uintptr(unsafe.Pointer(unsafe.StringData(s))) - uintptr(unsafe.Pointer(unsafe.StringData(m.data)))
	return span{uint32(start), uint32(start) + uint32(len(s))}
}
