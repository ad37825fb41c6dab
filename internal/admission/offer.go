package admission

import (
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// offer is a series that asks for a verdict. It borrows from the request.
type offer struct {
	sample
	verdict
	buffers
}

// sample is what is offered, and what the index has of it.
type sample struct {
	id    series.ID
	entry int
	// live is false if the entry has no sample but stale markers, and stale true if it ends in one.
	live, stale, isUp bool
	timestamp         int64
	former            former
	// target is nil unless a limit has rollouts, and the series names one.
	target *target
}

// former is how a series has been forwarded so far.
type former struct {
	id series.ID
	// source is its entry among the sources, if any. output is that of id, unless another series has taken it over.
	source, output         Class
	sourceSlot, outputSlot uint32
	// alone is true if it was the only series under those labels.
	alone bool
	// settled is true if it has been decided in this slice already.
	settled bool
}

func (f *former) exists() bool { return f.source.exists() || f.output.exists() }

func (f *former) folded() bool { return f.source.exists() && f.source.Folded }

// buffers are kept from one offer to the next.
type buffers struct {
	labels, replica, formerLabels series.Labels
	plan                          policy.Plan
	demands, folds                []demand
	edit                          series.Edit
	decision                      Decision
	group                         groupDraft
	dryRuns                       rulestats.Forwarded
	unknownTarget                 target
}

// clear lets go of the request, whose buffer any text would keep alive.
func (o *offer) clear() {
	if o != nil {
		clear(o.labels[:cap(o.labels)])
		*o = offer{buffers: buffers{labels: o.labels[:0]}}
	}
}

// read fills o from a miss, and fails if that is no valid series.
func (j *judge) read(o *offer, m *Miss) (err error) {
	b := j.batch
	if o.labels, err = b.Labels(o.labels[:0], m.Entry); err != nil {
		return err
	}
	e := &b.Entries[m.Entry]
	o.replica = o.replica[:0]
	if e.Replica != 0 {
		o.replica = b.ReplicaLabels(o.replica, m.Entry)
	}
	o.sample = sample{id: m.ID, entry: m.Entry, stale: e.Stale, live: m.kind == newSeries || m.kind == knownSeries && b.hasLiveSample(m.Entry)}
	return nil
}

// timestampOf reads the timestamp only where it is needed.
func (j *judge) timestampOf(o *offer) int64 {
	if o.timestamp == 0 {
		o.timestamp = j.batch.Timestamp(o.entry)
	}
	return o.timestamp
}

// outputID is the id of an offered series under new labels. It is worked out as a
// difference, since a replica label past the cap is in the id but not in the labels.
func (j *judge) outputID(o *offer, labels series.Labels) series.ID {
	return o.id + j.env.Hasher.ID(labels) - j.env.Hasher.ID(o.labels)
}

// recall fills in how the series has been forwarded so far.
func (j *judge) recall(o *offer) {
	x, f := &j.index, &o.former
	e := x.sources.Get(uint64(o.id))
	f.id = o.id
	if e != 0 {
		f.source, f.sourceSlot = x.classes.of(e), e.Payload()
		o.formerLabels = f.source.Edit.Apply(o.formerLabels[:0], o.labels)
		f.id = j.outputID(o, o.formerLabels)
		f.outputSlot = x.outputs.Get(uint64(f.id)).Payload()
		f.output = x.classes.bySlot[f.outputSlot]
		f.alone, f.settled = f.output.exists() && f.output.sources == oneSource, e.IsCurrent(x.slice) && j.rules.holds(f.source.Decision)
		return
	}
	// Without a source's entry, the output is the series' own only if it flowed untouched.
	e = x.outputs.Get(uint64(o.id))
	if c := x.classes.of(e); c.exists() && (c.Action == Forward || c.Shared) {
		f.output, f.outputSlot = c, e.Payload()
		f.alone, f.settled = c.Action == Forward, e.IsCurrent(x.slice) && j.rules.holds(c.Decision)
	}
}
