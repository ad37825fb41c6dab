package cardinality

import (
	"fmt"
	"slices"
	"unsafe"
)

// Window estimates how many distinct hashes were added in the current slice and
// the four before it. The zero value is empty, at tick 0, and has
// [DefaultPrecision]. It is not safe for concurrent use.
type Window struct {
	now HyperLogLog
	// past leaves out the slices that a later one covers, so that a steady set
	// costs two sketches and not five.
	past  []pastSlice
	slice uint64
}

type pastSlice struct {
	HyperLogLog
	slice uint64
}

func newWindow(precision uint8, tick uint64) Window {
	return Window{now: HyperLogLog{precision: precision}, slice: tick / TicksPerSlice}
}

// Add counts a hash in the current slice.
func (w *Window) Add(hash uint64) { w.now.add(entryOf(hash)) }

// Advance moves the window to a tick. It never moves back.
func (w *Window) Advance(tick uint64) {
	slice := tick / TicksPerSlice
	if slice <= w.slice {
		return
	}
	if !w.now.isEmpty() {
		w.past = slices.DeleteFunc(w.past, func(p pastSlice) bool { return w.now.covers(&p.HyperLogLog) })
		w.past = append(w.past, pastSlice{w.now, w.slice})
	}
	w.past = slices.DeleteFunc(w.past, func(p pastSlice) bool { return slice-p.slice >= liveSlices })
	if len(w.past) == 0 {
		w.past = nil
	}
	w.now, w.slice = HyperLogLog{precision: w.now.precision}, slice
}

// Count returns the estimate.
func (w *Window) Count() int {
	if len(w.past) == 0 {
		return w.now.Count()
	}
	union := w.past[0].clone()
	for i := range w.past[1:] {
		union.merge(&w.past[i+1].HyperLogLog)
	}
	union.merge(&w.now)
	return union.Count()
}

// Merge adds what other has counted, slice by slice, and moves to the later of the two ticks.
func (w *Window) Merge(other *Window) error {
	if mine, theirs := w.now.indexBits(), other.now.indexBits(); mine != theirs {
		return fmt.Errorf("%w: precision %d and %d", ErrMismatch, mine, theirs)
	}
	w.merge(other)
	return nil
}

func (w *Window) merge(other *Window) {
	w.Advance(other.slice * TicksPerSlice)
	w.mergeSlice(&other.now, other.slice)
	for i := range other.past {
		w.mergeSlice(&other.past[i].HyperLogLog, other.past[i].slice)
	}
}

func (w *Window) mergeSlice(h *HyperLogLog, slice uint64) {
	if h.isEmpty() || w.slice-slice >= liveSlices {
		return
	}
	if slice == w.slice {
		w.now.merge(h)
	} else if i := slices.IndexFunc(w.past, func(p pastSlice) bool { return p.slice == slice }); i >= 0 {
		w.past[i].merge(h)
	} else {
		w.past = append(w.past, pastSlice{h.clone(), slice})
	}
}

// mayHave is false only for a hash that was not added.
func (w *Window) mayHave(hash uint64) bool {
	return w.now.has(entryOf(hash)) || slices.ContainsFunc(w.past, func(p pastSlice) bool { return p.has(entryOf(hash)) })
}

func (w *Window) isEmpty() bool { return w.now.isEmpty() && len(w.past) == 0 }

func (w *Window) clone() Window {
	out := Window{now: HyperLogLog{precision: w.now.precision}}
	out.merge(w)
	return out
}

// Bytes returns the memory that the window holds beyond its struct.
func (w *Window) Bytes() int {
	bytes := w.now.Bytes() + cap(w.past)*int(unsafe.Sizeof(pastSlice{}))
	for i := range w.past {
		bytes += w.past[i].Bytes()
	}
	return bytes
}

// AppendBinary appends the serialised window to b.
func (w *Window) AppendBinary(b []byte) ([]byte, error) { return w.append(b), nil }

// MarshalBinary serialises the window.
func (w *Window) MarshalBinary() ([]byte, error) { return w.AppendBinary(nil) }

// UnmarshalBinary replaces the window with a serialised one.
func (w *Window) UnmarshalBinary(data []byte) error { return unmarshal(w, data, readWindow) }

func (w *Window) append(b []byte) []byte {
	b = appendInt(w.now.append(appendInt(b, w.slice)), len(w.past))
	for i := range w.past {
		b = w.past[i].append(appendInt(b, w.slice-w.past[i].slice))
	}
	return b
}

func readWindow(r *reader) Window {
	w := Window{slice: r.uint64(), now: readHyperLogLog(r)}
	for range r.int(liveSlices - 1) {
		age, h := uint64(r.int(liveSlices-1)), readHyperLogLog(r)
		if r.check(age <= w.slice && h.precision == w.now.precision) {
			w.mergeSlice(&h, w.slice-age)
		}
	}
	return w
}
