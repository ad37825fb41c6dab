package remotewrite

import (
	"encoding/binary"

	"github.com/klauspost/compress/s2"
)

const (
	// chunkBytes is how much is compressed at once.
	chunkBytes = 128 << 10
	// prefixBytes is the room at the start of the output for its decompressed length.
	prefixBytes = binary.MaxVarintLen32
)

// writer writes protobuf and compresses it on the way, so that the uncompressed
// body never exists. That works since the elements of snappy blocks can be strung
// together under one length. The zero value is ready, and has no limit.
type writer struct {
	chunk      []byte // written but not compressed yet
	compressed []byte // working space for one chunk
	out        []byte
	size       int // of what has left chunk

	// limit, if not zero, is the size past which output is thrown away.
	limit int
	// grow, if not nil, returns out with room for so many bytes in all.
	grow func(out []byte, size int) []byte
}

func (w *writer) overLimit() bool { return w.limit > 0 && w.size > w.limit }

func (w *writer) write(s string) {
	if len(w.chunk)+len(s) > chunkBytes {
		s = w.fill(s)
	}
	w.chunk = append(w.chunk, s...)
}

// fill flushes whole chunks, and returns the end of s that fits in the next.
func (w *writer) fill(s string) string {
	for len(w.chunk)+len(s) > chunkBytes {
		n := max(0, chunkBytes-len(w.chunk))
		w.chunk, s = append(w.chunk, s[:n]...), s[n:]
		w.flush()
	}
	return s
}

// varint writes a tag and a number: a varint field, or the head of a length-delimited one.
func (w *writer) varint(tag byte, value uint64) {
	if len(w.chunk) > chunkBytes-1-binary.MaxVarintLen64 {
		w.flush()
	}
	w.chunk = binary.AppendUvarint(append(w.chunk, tag), value)
}

// open starts a length-delimited field, whose content the caller then writes.
func (w *writer) open(number uint32, length int) { w.varint(bytesTag(number), uint64(length)) }

func (w *writer) text(number uint32, s string) {
	w.open(number, len(s))
	w.write(s)
}

func (w *writer) flush() {
	w.size += len(w.chunk)
	if len(w.chunk) > 0 && !w.overLimit() {
		w.compressed = s2.EncodeSnappy(w.compressed[:cap(w.compressed)], w.chunk)
		w.emit(w.compressed[varintSize(uint64(len(w.chunk))):])
	}
	w.chunk = w.chunk[:0]
}

// emit adds to the output.
func (w *writer) emit(elements []byte) {
	if size := max(len(w.out), prefixBytes) + len(elements); size > cap(w.out) && w.grow != nil {
		w.out = w.grow(w.out, size)
	}
	if len(w.out) == 0 {
		w.out = append(w.out, make([]byte, prefixBytes)...)
	}
	w.out = append(w.out, elements...)
}

// mark returns the place in the output of what is written next.
func (w *writer) mark() int {
	w.flush()
	w.emit(nil)
	return len(w.out)
}

// finish returns the body. Writing may go on, which voids it.
func (w *writer) finish() []byte {
	w.mark()
	start := prefixBytes - varintSize(uint64(w.size))
	binary.PutUvarint(w.out[start:], uint64(w.size))
	return w.out[start:]
}

// moveToFront puts what was written since a mark before all else.
func (w *writer) moveToFront(mark int) {
	w.flush()
	w.emit(w.out[prefixBytes:mark])
	w.out = append(w.out[:prefixBytes], w.out[mark:]...)
}

func v1LabelSize(name, value string) int { return fieldSize(len(name)) + fieldSize(len(value)) }

// v1Label writes a label of a series or an exemplar.
func (w *writer) v1Label(name, value string) {
	size := v1LabelSize(name, value)
	if len(w.chunk)+fieldSize(size) <= chunkBytes {
		w.chunk = appendV1Label(w.chunk, name, value)
		return
	}
	w.open(seriesLabels, size)
	w.text(labelName, name)
	w.text(labelValue, value)
}

func appendV1Label(dst []byte, name, value string) []byte {
	dst = appendHead(dst, seriesLabels, v1LabelSize(name, value))
	dst = append(appendHead(dst, labelName, len(name)), name...)
	return append(appendHead(dst, labelValue, len(value)), value...)
}

func appendHead(dst []byte, number uint32, length int) []byte {
	return binary.AppendUvarint(append(dst, bytesTag(number)), uint64(length))
}

func (w *writer) v1Metadata(family string, typeNumber uint32, help, unit string) {
	texts := [...]string{v1MetadataFamily: family, v1MetadataHelp: help, v1MetadataUnit: unit}
	size := 1 + varintSize(uint64(typeNumber))
	for _, text := range texts {
		if text != "" {
			size += fieldSize(len(text))
		}
	}
	w.open(v1RequestMetadata, size)
	w.varint(metadataType<<3|wireVarint, uint64(typeNumber))
	for number, text := range texts {
		if text != "" {
			w.text(uint32(number), text)
		}
	}
}

// sink takes the fields of a message twice, since its length must be written
// first: without a writer to add up their size, and then with one.
type sink struct {
	w    *writer
	size int
}

func (s *sink) write(raw string) {
	if s.size += len(raw); s.w != nil {
		s.w.write(raw)
	}
}

func (s *sink) open(number uint32, length int) {
	if s.size += 1 + varintSize(uint64(length)); s.w != nil {
		s.w.open(number, length)
	}
}

func (s *sink) v1Label(name, value string) {
	if s.size += fieldSize(v1LabelSize(name, value)); s.w != nil {
		s.w.v1Label(name, value)
	}
}

// copyIf copies the fields of a message whose numbers pass a test.
func (s *sink) copyIf(message string, keep func(number uint32) bool) {
	f := fields{rest: message}
	for f.next() {
		if keep(f.number) {
			s.write(f.raw)
		}
	}
}

func notLabels(number uint32) bool { return number != seriesLabels }
