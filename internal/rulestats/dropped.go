package rulestats

import (
	"sync/atomic"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

// sketch estimates the distinct series of the last window, and pays for its memory.
type sketch struct {
	window      cardinality.Window
	stats       *Stats
	paid, added int
}

func (s *Stats) newSketch() sketch {
	empty := sketch{stats: s}
	empty.advance()
	return empty
}

// add leaves out a series that would start a sketch for which there is no memory.
func (s *sketch) add(id series.ID) {
	if hash := id.Mixed(); !s.window.Ignores(hash) {
		s.update(hash)
	}
}

func (s *sketch) update(hash uint64) {
	const addsPerPayment, firstBytes = 16, 1 << 10
	if s.paid == 0 && !s.stats.account.HasRoom(firstBytes) {
		return
	}
	s.window.Add(hash)
	if s.added%addsPerPayment == 0 {
		s.pay()
	}
	s.added++
}

func (s *sketch) pay() {
	if bytes := s.window.Bytes(); bytes != s.paid {
		s.stats.account.Force(bytes - s.paid)
		s.paid = bytes
	}
}

func (s *sketch) advance() {
	s.window.Advance(s.stats.tick)
	s.pay()
}

func (s *sketch) close() {
	s.window = cardinality.Window{}
	s.pay()
}

// snapshot returns a copy that needs no lock, or nil if the sketch is empty.
func (s *sketch) snapshot() []byte {
	if s.paid == 0 {
		return nil
	}
	data, _ := s.window.MarshalBinary() // it never fails
	return data
}

// Dropped counts what a rule or a budget turns away. Those series are not
// remembered, so their number is an estimate.
type Dropped struct {
	id uint64
	// A series that was admitted after all is in both.
	series, admitted sketch
	samples          atomic.Uint64
}

const droppedBytes = 256

// NewDropped returns the counts for a budget, or nil if there is no memory for them.
func (s *Stats) NewDropped() *Dropped {
	if !s.account.HasSpareRoom(droppedBytes) {
		return nil
	}
	s.account.Force(droppedBytes)
	s.lastID++
	d := &Dropped{id: s.lastID}
	d.series, d.admitted = s.newSketch(), s.newSketch()
	return d
}

// Close gives back the memory.
func (d *Dropped) Close() {
	d.series.close()
	d.admitted.close()
	if d.id != 0 { // a rule's own has none, and is paid for with the rule
		d.series.stats.account.Give(droppedBytes)
	}
}

// Advance is called for a budget's counts when a slice begins.
func (d *Dropped) Advance() {
	d.series.advance()
	d.admitted.advance()
}

// Recent reports whether a series was turned away within the window. d may be nil.
func (d *Dropped) Recent() bool { return d != nil && d.series.paid > 0 }

// Samples returns the samples so far. d may be nil.
func (d *Dropped) Samples() uint64 {
	if d == nil {
		return 0
	}
	return d.samples.Load()
}

// ResetSamples starts the count of samples again. d may be nil.
func (d *Dropped) ResetSamples() {
	if d != nil {
		d.samples.Store(0)
	}
}

// CountDropped counts a series with the effect [Drops].
func (e Effect) CountDropped(id series.ID) {
	e.Rule.Dropped.series.add(id)
	if e.Budget != nil {
		e.Budget.series.add(id)
	}
}

// CountAdmitted takes back CountDropped.
func (e Effect) CountAdmitted(id series.ID) {
	e.Rule.Dropped.admitted.add(id)
	if e.Budget != nil {
		e.Budget.admitted.add(id)
	}
}

// DroppedTotals is a copy of a [Dropped].
type DroppedTotals struct {
	Samples  uint64 `json:"dropped_samples"`
	Series   []byte `json:"dropped_series"`
	Admitted []byte `json:"admitted_series,omitempty"`
}

// Totals returns a copy. d may be nil.
func (d *Dropped) Totals() DroppedTotals {
	if d == nil {
		return DroppedTotals{}
	}
	return DroppedTotals{d.samples.Load(), d.series.snapshot(), d.admitted.snapshot()}
}

// Add takes in the counts of an earlier run.
func (d *Dropped) Add(t DroppedTotals) {
	d.samples.Add(t.Samples)
	mergeInto(&d.series.window, t.Series)
	mergeInto(&d.admitted.window, t.Admitted)
	d.Advance()
}

// mergeInto passes over a sketch that can't be read, which only lowers an estimate.
func mergeInto(union *cardinality.Window, data []byte) {
	var w cardinality.Window
	if w.UnmarshalBinary(data) == nil {
		_ = union.Merge(&w)
	}
}

// SumDropped returns the series and samples in the totals of several guards together.
func SumDropped(all []DroppedTotals) (droppedSeries int, samples uint64) {
	var dropped, admitted cardinality.Window
	for _, t := range all {
		samples += t.Samples
		mergeInto(&dropped, t.Series)
		mergeInto(&admitted, t.Admitted)
	}
	return max(0, dropped.Count()-admitted.Count()), samples
}
