// Package record reads and writes the fields of stored records, on top of
// Prometheus's tsdb/encoding. A word is 8 bytes, little-endian; a number is a
// uvarint; and a text is a number and so many bytes.
package record

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"

	"github.com/prometheus/prometheus/tsdb/encoding"
)

// ErrCutShort is the error of a record that ends in the middle of a field.
var ErrCutShort = errors.New("the record ends in the middle of a field")

// Reader takes fields off a record. After an error it returns zeros.
type Reader struct{ buf encoding.Decbuf }

// NewReader returns a reader that borrows data.
func NewReader(data []byte) *Reader { return &Reader{encoding.Decbuf{B: data}} }

// More reports whether there is no error, and something left to read.
func (r *Reader) More() bool { return r.buf.E == nil && r.buf.Len() > 0 }

// Err returns the first error.
func (r *Reader) Err() error {
	if errors.Is(r.buf.E, encoding.ErrInvalidSize) {
		return ErrCutShort
	}
	return r.buf.E
}

// Fail ends the reading with err, unless an error came before.
func (r *Reader) Fail(err error) {
	if r.buf.E == nil {
		r.buf.E = err
	}
}

// Byte reads one byte.
func (r *Reader) Byte() byte { return r.buf.Byte() }

// Word reads 8 bytes.
func (r *Reader) Word() uint64 { return bits.ReverseBytes64(r.buf.Be64()) }

// Float reads a word as a float64.
func (r *Reader) Float() float64 { return math.Float64frombits(r.Word()) }

// Number reads a uvarint.
func (r *Reader) Number() uint64 { return r.buf.Uvarint64() }

// Count reads how many things follow, each of at least size bytes. It fails if they can't fit.
func (r *Reader) Count(size int) int {
	n := r.Number()
	if n > uint64(r.buf.Len()/size) {
		r.Fail(ErrCutShort)
		return 0
	}
	return int(n)
}

// Bytes reads a text, which borrows from the record.
func (r *Reader) Bytes() []byte {
	n := r.Count(1)
	field := r.buf.B[:n:n]
	r.buf.Skip(n)
	return field
}

// Text reads a text.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Writer appends what a [Reader] reads. The zero Writer is empty.
type Writer struct{ buf []byte }

// Data returns the record so far. It is valid until Reset.
func (w *Writer) Data() []byte { return w.buf }

// Len returns the length of the record so far.
func (w *Writer) Len() int { return len(w.buf) }

// Reset empties the writer, and keeps its buffer.
func (w *Writer) Reset() { w.buf = w.buf[:0] }

// Byte appends one byte.
func (w *Writer) Byte(b byte) { w.buf = append(w.buf, b) }

// Word appends 8 bytes.
func (w *Writer) Word(word uint64) { w.buf = binary.LittleEndian.AppendUint64(w.buf, word) }

// Float appends a float64 as a word.
func (w *Writer) Float(f float64) { w.Word(math.Float64bits(f)) }

// Number appends a uvarint.
func (w *Writer) Number(n uint64) { w.buf = binary.AppendUvarint(w.buf, n) }

// Bytes appends a text.
func (w *Writer) Bytes(b []byte) { w.buf = append(binary.AppendUvarint(w.buf, uint64(len(b))), b...) }

// Text appends a text.
func (w *Writer) Text(s string) { w.buf = append(binary.AppendUvarint(w.buf, uint64(len(s))), s...) }
