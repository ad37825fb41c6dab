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

// NewWindow returns an empty window at a tick. The precision is held between [MinPrecision] and [MaxPrecision].
func NewWindow(precision uint8, tick uint64) Window {
	return Window{now: HyperLogLog{precision: min(max(precision, MinPrecision), MaxPrecision)}, slice: tick / TicksPerSlice}
}

// Add counts a hash in the current slice.
func (w *Window) Add(hash uint64) { w.now.add(entryOf(hash)) }

// Ignores is true for most hashes once the slice has had very many: those that Add would pass over.
func (w *Window) Ignores(hash uint64) bool { return entryOf(hash)&w.now.floor != 0 }

// Advance moves the window to a tick. It never moves back.
func (w *Window) Advance(tick uint64) {
	slice := tick / TicksPerSlice
	if slice <= w.slice {
		return
	}
	if !w.now.isEmpty() {
		w.past = slices.DeleteFunc(w.past, func(p pastSlice) bool { return w.now.covers(&p.HyperLogLog) })
		w.now.list.slots = nil // Nothing is looked up in a past slice, unless one is merged into it.
		w.past = append(w.past, pastSlice{w.now, w.slice})
	}
	w.past = slices.DeleteFunc(w.past, func(p pastSlice) bool { return slice-p.slice >= liveSlices })
	if len(w.past) == 0 {
		w.past = nil
	}
	w.now, w.slice = HyperLogLog{precision: w.now.precision}, slice
}

// Count returns the estimate.
func (w *Window) Count() int { return w.union().Count() }

// union returns a sketch of all slices, which is not to be changed.
func (w *Window) union() *HyperLogLog {
	if len(w.past) == 0 {
		return &w.now
	}
	union := w.now.clone()
	for i := range w.past {
		union.merge(&w.past[i].HyperLogLog)
	}
	return &union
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

// MarshalBinary serialises the window.
func (w *Window) MarshalBinary() ([]byte, error) { return marshal(w.write) }

// UnmarshalBinary replaces the window with a serialised one.
func (w *Window) UnmarshalBinary(data []byte) error { return unmarshal(w, data, readWindow) }

func (w *Window) write(out *writer) {
	out.Number(w.slice)
	w.now.write(out)
	out.ints(len(w.past))
	for i := range w.past {
		out.Number(w.slice - w.past[i].slice)
		w.past[i].write(out)
	}
}

func readWindow(r *reader) Window {
	w := Window{slice: r.Number(), now: readHyperLogLog(r)}
	for range r.int(liveSlices - 1) {
		age, h := uint64(r.int(liveSlices-1)), readHyperLogLog(r)
		if r.check(age <= w.slice && h.precision == w.now.precision) {
			w.mergeSlice(&h, w.slice-age)
		}
	}
	return w
}

func readWindowAt(r *reader, precision uint8, tick uint64) Window {
	w := readWindow(r)
	r.check(w.now.precision == precision && w.slice == tick/TicksPerSlice)
	return w
}
