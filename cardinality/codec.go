package cardinality

import "github.com/cardguard/cardguard/internal/util/record"

// writer and reader add the fields that sketches need to those of a record.
type writer struct{ record.Writer }

func marshal(write func(*writer)) ([]byte, error) {
	var w writer
	write(&w)
	return w.Data(), nil
}

func (w *writer) ints(numbers ...int) {
	for _, n := range numbers {
		w.Number(uint64(n))
	}
}

func (w *writer) bool(v bool) {
	if v {
		w.Byte(1)
	} else {
		w.Byte(0)
	}
}

func (w *writer) uint32s(all []uint32) {
	for w.ints(len(all)); len(all) > 1; all = all[2:] {
		w.Word(uint64(all[0]) | uint64(all[1])<<32)
	}
	for i := range 4 * len(all) {
		w.Byte(byte(all[0] >> (8 * i)))
	}
}

type reader struct {
	*record.Reader
	// format is that of the tracker being read.
	format byte
	texts  textPool
}

// unmarshal sets *dst to what read makes of data, unless data is malformed.
func unmarshal[T any](dst *T, data []byte, read func(*reader) T) error {
	r := reader{Reader: record.NewReader(data), format: trackerFormat}
	value := read(&r)
	if !r.check(!r.More()) {
		return ErrCorrupt
	}
	*dst = value
	return nil
}

// check fails the reader unless ok, and reports whether all is well so far.
func (r *reader) check(ok bool) bool {
	if !ok {
		r.Fail(ErrCorrupt)
	}
	return r.Err() == nil
}

func (r *reader) int(most int) int {
	if n := r.Number(); r.check(n <= uint64(most)) {
		return int(n)
	}
	return 0
}

func (r *reader) bool() bool { return r.int(1) == 1 }

func (r *reader) uint32s() []uint32 {
	all := make([]uint32, r.Count(4))
	rest := all
	for ; len(rest) > 1; rest = rest[2:] {
		pair := r.Word()
		rest[0], rest[1] = uint32(pair), uint32(pair>>32)
	}
	for i := range 4 * len(rest) {
		rest[0] |= uint32(r.Byte()) << (8 * i)
	}
	return all
}
