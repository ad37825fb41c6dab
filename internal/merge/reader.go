package merge

import (
	"encoding/binary"
	"errors"
	"math"
)

// recordBytes is the size at which a record that lists many things is ended.
const recordBytes = 64 << 10

var errShort = errors.New("the record ends in the middle of a field")

// reader takes fields off a record. After an error it returns zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) more() bool { return r.err == nil && len(r.rest) > 0 }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail(errShort)
		return make([]byte, n)
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) byte() byte     { return r.take(1)[0] }
func (r *reader) word() uint64   { return binary.LittleEndian.Uint64(r.take(8)) }
func (r *reader) float() float64 { return math.Float64frombits(r.word()) }
func (r *reader) text() string   { return string(r.take(r.count(1))) }

func (r *reader) time() int64 {
	timestamp := int64(r.word())
	if timestamp < never || timestamp > -2*never {
		r.fail(errors.New("a timestamp is out of range"))
	}
	return timestamp
}

// count reads how many things follow, each of at least size bytes.
func (r *reader) count(size int) int {
	n, width := binary.Uvarint(r.rest)
	if width <= 0 || n > uint64((len(r.rest)-width)/size) {
		r.fail(errShort)
		return 0
	}
	r.rest = r.rest[width:]
	return int(n)
}

func appendWords(record []byte, words ...uint64) []byte {
	for _, word := range words {
		record = binary.LittleEndian.AppendUint64(record, word)
	}
	return record
}
