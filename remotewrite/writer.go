package remotewrite

import (
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/s2"
)

const (
	// chunkBytes is how much is compressed at once.
	chunkBytes = 128 << 10
	// prefixBytes is the room at the start of the output for its decompressed length.
	prefixBytes  = binary.MaxVarintLen32
	maxHeadBytes = 1 + binary.MaxVarintLen32
)

// writer writes protobuf and compresses it on the way, so that the uncompressed
// body never exists. That works since the elements of snappy blocks can be strung
// together under one length. The zero value has no limit.
type writer struct {
	// chunks is held from open to finish, so that a body which waits to be sent holds none.
	*chunks
	out  []byte
	size int // of what has left chunk

	// limit, if not zero, is the size past which output is thrown away.
	limit int
	// grow, if not nil, returns out with room for so many bytes in all.
	grow func(out []byte, size int) []byte
}

type chunks struct {
	chunk      []byte // written but not compressed yet
	compressed []byte // working space for one chunk
}

var idleChunks = sync.Pool{New: func() any {
	return &chunks{make([]byte, 0, chunkBytes), make([]byte, s2.MaxEncodedLen(chunkBytes))}
}}

func (w *writer) open() {
	if w.chunks == nil {
		w.chunks = idleChunks.Get().(*chunks)
	}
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

func (w *writer) text(number uint32, s string) {
	if len(w.chunk) > chunkBytes-maxHeadBytes {
		w.flush()
	}
	w.chunk = appendHead(w.chunk, number, len(s))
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

// finish returns the body. The writer may be opened again and go on, which voids it.
func (w *writer) finish() []byte {
	w.open()
	if w.mark(); cap(w.chunk) <= 2*chunkBytes {
		idleChunks.Put(w.chunks)
	}
	w.chunks = nil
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

func appendV1Label(dst []byte, name, value string) []byte {
	if size := 4 + len(name) + len(value); size < 0x80 {
		dst = append(append(dst, bytesTag(seriesLabels), byte(size), bytesTag(labelName), byte(len(name))), name...)
		return append(append(dst, bytesTag(labelValue), byte(len(value))), value...)
	}
	dst = appendHead(dst, seriesLabels, v1LabelSize(name, value))
	dst = append(appendHead(dst, labelName, len(name)), name...)
	return append(appendHead(dst, labelValue, len(value)), value...)
}

func appendV1Metadata(dst []byte, family string, d metadata) []byte {
	dst, start := openField(dst, v1RequestMetadata)
	dst = appendVarints(dst, metadataType<<3|wireVarint, uint64(d.typeNumber))
	for number, text := range [...]string{v1MetadataFamily: family, v1MetadataHelp: d.help, v1MetadataUnit: d.unit} {
		if text != "" {
			dst = append(appendHead(dst, uint32(number), len(text)), text...)
		}
	}
	return closeField(dst, start)
}

// appendHead starts a length-delimited field.
func appendHead(dst []byte, number uint32, length int) []byte {
	return binary.AppendUvarint(append(dst, bytesTag(number)), uint64(length))
}

// openField starts a field whose length is not known yet, and returns where its content starts.
func openField(dst []byte, number uint32) (_ []byte, start int) {
	return append(dst, bytesTag(number), 0), len(dst) + 2
}

// closeField fills in the length, and moves the content if that takes more than a byte.
func closeField(dst []byte, start int) []byte {
	length := len(dst) - start
	if length < 0x80 {
		dst[start-1] = byte(length)
		return dst
	}
	more := varintSize(uint64(length)) - 1
	dst = append(dst, dst[start:start+more]...)
	copy(dst[start+more:], dst[start:start+length])
	binary.PutUvarint(dst[start-1:], uint64(length))
	return dst
}
