package clustered

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/window"
)

// ownership follows a tenant's lease. The guard that holds it merges and raises findings,
// and keeps a handover in Valkey: the records with which the next owner goes on.
type ownership struct {
	*tenant
	// epoch is that of the lease under which this guard took over, or 0.
	epoch atomic.Uint64
	// outdated is true if the handover lacks a record, or has label values that are now hidden.
	outdated atomic.Bool

	mu sync.Mutex
	// term and slice are those in which the handover was last written whole, or copied.
	term  string
	slice uint64
}

// handover is what the owners of a tenant have left in Valkey.
type handover struct {
	// merged says which series are merged. totals are there only after a clean stop.
	merged, totals, others []state.Record
	// rewrites is the digest of the rewrites under which label values were kept.
	rewrites uint64
}

func (o *ownership) readHandover() (h handover, err error) {
	err = o.link.ReadHandover(func(r state.Record) {
		switch {
		case r.Kind == state.Rewrites:
			h.rewrites, _ = binary.Uvarint(r.Data)
		case !r.Kind.Is(state.OfAggregator):
			h.others = append(h.others, r)
		case r.Kind.Is(state.OutlivesCrash):
			h.merged = append(h.merged, r)
		default:
			h.totals = append(h.totals, r)
		}
	})
	return h, err
}

// append adds a record to the handover, if this guard is the owner.
func (o *ownership) append(kind state.Kind, data []byte) {
	if o.link.Epoch() != 0 && o.link.AppendHandover(state.Record{Kind: kind, Data: data}) != nil {
		o.outdated.Store(true)
	}
}

// isOwner takes over first, if this guard has just got the lease.
func (o *ownership) isOwner() bool {
	epoch := o.link.Epoch()
	return epoch != 0 && (epoch == o.epoch.Load() || o.takeOver(epoch))
}

func (o *ownership) takeOver(epoch uint64) (ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.epoch.Load() == epoch {
		return true
	}
	h, err := o.readHandover()
	if err != nil {
		return false
	}
	for _, r := range h.others {
		o.warnOfSkipped(o.Records.Import(r.Kind, r.Data, h.rewrites))
	}
	if len(h.totals) == 0 {
		// The last owner ended without warning, and Valkey may have lost part of what it left.
		h.merged = append(h.merged, o.Merging.Known()...)
	}
	o.warnOfSkipped(o.Merging.Restart(append(h.merged, h.totals...)))
	// The totals of a clean stop must not be used twice.
	if !o.writeHandoverLocked(false) {
		return false
	}
	o.Merging.StandBy(false)
	o.epoch.Store(epoch)
	return true
}

// step keeps the handover, or this guard's copy of it, up to date.
func (o *ownership) step() {
	isOwner := o.isOwner()
	o.mu.Lock()
	defer o.mu.Unlock()
	slice := o.Clock.Tick() / window.TicksPerSlice
	due := slice > o.slice || o.term != o.link.Term()
	o.slice = slice
	switch {
	case isOwner && (due || o.outdated.Load()):
		o.writeHandoverLocked(false)
	case !isOwner && o.link.Owner() != nil && (due || o.epoch.Load() != 0):
		o.standByLocked()
	}
}

// standByLocked keeps a copy of which series are merged. Should Valkey and the owner be
// lost together, a next owner without it would pass the first source as the merged series.
func (o *ownership) standByLocked() {
	term := o.link.Term()
	switch h, err := o.readHandover(); {
	case err == nil && len(h.merged) > 0:
		o.warnOfSkipped(o.Merging.Restart(h.merged))
		o.term = term
	case o.epoch.Load() != 0:
		o.dropTotals()
	case err == nil:
		o.term = term
	}
	o.Merging.StandBy(true)
	o.epoch.Store(0)
}

// dropTotals forgets the merged totals, which the next owner moves on.
func (o *ownership) dropTotals() { o.warnOfSkipped(o.Merging.Restart(o.Merging.Known())) }

func (o *ownership) writeHandoverLocked(clean bool) (ok bool) {
	o.outdated.Store(false)
	o.term = o.link.Term()
	err := o.link.ReplaceHandover(func(to func(state.Record)) {
		emit := asRecords(to)
		emit(state.Rewrites, binary.AppendUvarint(nil, o.Records.Export(state.HandedOver, emit)))
		o.Merging.Save(clean, emit)
	})
	if err != nil {
		o.outdated.Store(true)
	}
	return err == nil
}

// handOver leaves all that this guard knows to the next owner, and gives up the lease.
func (o *ownership) handOver() {
	if o.isOwner() {
		o.mu.Lock()
		o.writeHandoverLocked(true)
		o.mu.Unlock()
	}
	o.link.Close()
	o.dropTotals()
}
