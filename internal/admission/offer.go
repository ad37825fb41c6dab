package admission

import (
	"slices"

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
	*labelTerms
	// live is false if the entry has no sample but stale markers, and stale true if it ends in one.
	live, stale, isUp bool
	timestamp         int64
	former            former
	// target is nil if the series names none, or nothing depends on it.
	target *target
}

// buffers are kept from one offer to the next.
type buffers struct {
	// labels is empty until it is needed.
	labels, replica series.Labels
	plan            policy.Plan
	demands, folds  []demand
	edit            series.Edit
	decision        Decision
	group           groupDraft
	dryRuns         rulestats.Forwarded
	together        together
	unknownTarget   target
}

// clear lets go of the request, whose buffer any text would keep alive.
func (o *offer) clear() {
	if o != nil {
		clear(o.labels[:cap(o.labels)])
		*o = offer{buffers: buffers{labels: o.labels[:0]}}
	}
}

// begin makes o the offer of a miss.
func (j *judge) begin(o *offer, m *Miss, d *labelTerms) {
	o.sample, o.labels = sample{}, o.labels[:0]
	o.labelTerms = d
	o.id, o.former.id, o.entry, o.stale = m.ID, m.ID, m.Entry, j.batch.Entries[m.Entry].Stale
	o.live = m.kind == newSeries || m.kind == knownSeries && j.batch.hasLiveSample(m.Entry)
}

// readLabels fails if the offer is no valid series.
func (j *judge) readLabels(o *offer) (err error) {
	if b := j.batch; len(o.labels) == 0 {
		if o.labels, err = b.Labels(o.labels, o.entry); b.Entries[o.entry].Replica == 0 {
			o.replica = o.replica[:0]
		} else {
			o.replica = b.ReplicaLabels(o.replica[:0], o.entry)
		}
	}
	return err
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

// placedIn returns the group in which the output has its places, or whose places it takes over. It is nil for a new one.
func (o *offer) placedIn() *group {
	switch {
	case o.keepsPlace && !o.former.output.exists():
		return unlisted
	case o.keepsPlace:
		return o.former.output.group
	}
	return o.held.group
}

func (o *offer) isPart() bool { return o.family.kind != series.NotAPart }

func (o *offer) firstLiveDemand() *demand {
	for i := range o.demands {
		if !o.demands[i].Rule.DryRun {
			return &o.demands[i]
		}
	}
	return nil
}

func (o *offer) borrows() bool {
	for i := range o.demands {
		if d := &o.demands[i]; d.borrows > 0 && !d.Rule.DryRun {
			return true
		}
	}
	return false
}

func (o *offer) mayFold() bool {
	return slices.ContainsFunc(o.demands, func(d demand) bool { return d.Rule.Fold && !d.Rule.DryRun })
}
