package merge

import (
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/series"
)

// Route is what becomes of a source's entry.
type Route uint8

const (
	// Pass is for a source that coincides with no other. It stays in its request.
	Pass Route = iota
	// Merge is for one that leaves the request, and goes into a merged series.
	Merge
	// Hold is for one that leaves the request until it is clear whether it coincides.
	Hold
	// Drop is for one that there is no memory for, and for quantiles that coincide.
	Drop
)

// Class is what many sources have in common.
type Class struct {
	// Edit is nil or empty for an untouched series, whose EditID is 0.
	Edit   *series.Edit
	EditID uint64
	// Metric is the name that they are forwarded under, or "" if that is not known.
	Metric string
	// Rule gets the credit if merging saves a series.
	Rule string
	// Shared says that another series may have been flowing under the output's labels, unseen by the aggregator.
	Shared bool
}

// Source is an entry that a rule changed, that coincides with such an entry, or that holds deltas.
type Source struct {
	Entry int
	*Class
	// Moved says that the series was flowing under other labels until now, and WasMerged that others had those too.
	Moved, WasMerged bool
	// Route is set by [Aggregator.Route]. Commit may change it, but never to or from Pass.
	Route Route

	// last is its newest sample, if it has one.
	hasSample bool
	last      series.Sample
	// isSuccessor says that another source had its output before a crash.
	isSuccessor bool
	identity
	group       *group
	passthrough *passthrough
}

// Batch is the sources of one write. It can be used again after Clear.
type Batch struct {
	series.Batch
	// Credentials tells the senders of one tenant apart, and is 0 for those that have none.
	Credentials uint64
	// Sources are in the order of their entries.
	Sources []Source
	// Ended lists the entries whose labels have just changed, each with the edit that it had before.
	Ended []Source

	// Set by Route. Released counts the held series that have become passthrough ones so far:
	// their samples must reach the storage before this write does.
	Merges   bool
	Released uint64

	number  uint64
	layout  sourceLayout
	samples []series.Sample
	due     []*group
	// These borrow from the write.
	offered, forwarded series.Labels
}

// Clear lets go of the write, and keeps the buffers.
func (b *Batch) Clear() {
	clear(b.Sources)
	clear(b.Ended)
	clear(b.offered[:cap(b.offered)])
	clear(b.forwarded[:cap(b.forwarded)])
	*b = Batch{
		Sources: b.Sources[:0], Ended: b.Ended[:0], layout: sourceLayout{names: b.layout.names[:0]},
		samples: b.samples, due: b.due, offered: b.offered, forwarded: b.forwarded,
	}
}

// identity is where a source belongs.
type identity struct {
	// output is the id of the forwarded labels. For a part it is that of the family.
	output series.ID
	// member names the row in the same way, by the offered labels.
	member uint64
	// part names the column: the term of the bound, or else the kind of part.
	part uint64
	// removes is true if the edit takes a value away, without which two sources can't have the same edit and output.
	removes bool
	// changesBound is true if it changes a bound, so that two parts of one source might coincide.
	changesBound bool
}

// familySalt keeps the family of a classic histogram apart from the native one of the same name.
const familySalt = 0x6a09e667f3bcc909

func (id *identity) isPart() bool { return id.part != uint64(series.NotAPart) }

// mayStandAlone is also true for a _count, since many gauges are named so.
func (id *identity) mayStandAlone() bool { return !id.isPart() || id.part == uint64(series.Count) }

func identityOf(h series.Hasher, id series.ID, offered, forwarded series.Labels) identity {
	before, after := series.PartOf(offered), series.PartOf(forwarded)
	is := identity{output: id + h.ID(forwarded) - h.ID(offered), member: uint64(id), part: partKey(h, after)}
	is.removes = slices.ContainsFunc(offered, func(l series.Label) bool { return forwarded.Get(l.Name) != l.Value })
	if is.isPart() {
		is.output = h.FamilyID(is.output, forwarded, after) + familySalt
	}
	if is.isPart() && before.Kind == after.Kind {
		is.member, is.changesBound = uint64(h.FamilyID(id, offered, before)+familySalt), before.Bound != after.Bound
	}
	return is
}

func partKey(h series.Hasher, part series.Part) uint64 {
	if part.Bound != "" {
		return h.Term(part.BoundLabel, part.Bound)
	}
	return uint64(part.Kind)
}

// sourceLayout is what the sources of one metric and edit have in common. It lets
// [Batch.identify] get the result of [identityOf] without listing the labels.
type sourceLayout struct {
	class *Class
	// changed names the labels that the edit removes or sets, and set sums the new terms.
	changed []string
	set     series.ID
	// names holds the changed of this write.
	names []string
	// needsLabels is true if the edit changes the name or a bound.
	needsLabels bool
	// metricLayout is one of recent. The parts of a histogram take turns.
	*metricLayout
	recent [4]metricLayout
	oldest int
}

type metricLayout struct {
	metric string
	kind   series.PartKind
	bounds []string
	// toFamily turns the metric's name into the family's.
	toFamily series.ID
}

var (
	bucketLabels  = []string{series.BucketLabel, series.RangeLabel}
	quantileLabel = []string{series.QuantileLabel}
)

// describeEdit leaves the names of earlier edits as they are, as [series.Reader.Terms] asks.
func (s *sourceLayout) describeEdit(h series.Hasher, edit *series.Edit) {
	s.changed, s.set = nil, 0
	if edit != nil && len(edit.Set) == 0 {
		s.changed = edit.Remove
	} else if edit != nil {
		from := len(s.names)
		s.names = append(s.names, edit.Remove...)
		for _, l := range edit.Set {
			s.names = append(s.names, l.Name)
		}
		s.changed, s.set = s.names[from:], h.ID(edit.Set)
	}
	s.needsLabels = slices.Contains(s.changed, series.NameLabel) || slices.ContainsFunc(s.changed, series.IsBoundLabel)
}

func (s *sourceLayout) describeMetric(h series.Hasher, metric string) {
	for i := range s.recent {
		if s.metricLayout = &s.recent[i]; s.metric == metric {
			return
		}
	}
	s.metricLayout, s.oldest = &s.recent[s.oldest], (s.oldest+1)%len(s.recent)
	part := series.PartOfName(metric)
	*s.metricLayout = metricLayout{metric: metric, kind: part.Kind, toFamily: familySalt}
	switch part.Kind {
	case series.Bucket:
		s.kind, s.bounds = series.NotAPart, bucketLabels // unless it has a bound
	case series.NotAPart:
		s.bounds = quantileLabel
	}
	if part.Family != metric {
		s.toFamily += series.ID(h.Term(series.NameLabel, part.Family) - h.Term(series.NameLabel, metric))
	}
}

func (b *Batch) identify(h series.Hasher, s *Source) {
	layout, id := &b.layout, b.Entries[s.Entry].ID
	s.last, s.hasSample = b.newest(s.Entry)
	if was := layout.class; was != s.Class {
		if was == nil || was.Edit != s.Edit {
			layout.describeEdit(h, s.Edit)
		}
		layout.describeMetric(h, s.Metric)
		layout.class = s.Class
	}
	if layout.needsLabels || s.Metric == "" {
		forwarded := b.labelsOf(s)
		s.identity = identityOf(h, id, b.offered, forwarded)
		return
	}
	var removed, bound uint64
	if len(layout.changed) > 0 {
		removed = b.Terms(s.Entry, layout.changed)
	}
	for i := 0; i < len(layout.bounds) && bound == 0; i++ {
		bound = b.Terms(s.Entry, layout.bounds[i:i+1])
	}
	s.part = bound + uint64(layout.kind)
	if s.isPart() {
		id += layout.toFamily - series.ID(bound)
	}
	s.output, s.member, s.removes = id+layout.set-series.ID(removed), uint64(id), removed != 0
}

// labelsOf returns the labels that a source is forwarded under, until the next call.
func (b *Batch) labelsOf(s *Source) series.Labels {
	b.offered, _ = b.Labels(b.offered[:0], s.Entry) // admission has left out the invalid ones
	if s.Edit == nil {
		return b.offered
	}
	b.forwarded = s.Edit.Apply(b.forwarded[:0], b.offered)
	return b.forwarded
}

// storedLabelsOf is labelsOf with the replica labels.
func (b *Batch) storedLabelsOf(s *Source) series.Labels {
	ls := b.labelsOf(s)
	if b.Entries[s.Entry].Replica != 0 {
		ls = b.ReplicaLabels(ls, s.Entry)
		ls.Sort()
	}
	return ls
}

// familyOf returns a source's forwarded name, without the suffix of a part.
func (b *Batch) familyOf(s *Source) string {
	if s.Metric == "" {
		return series.PartOfName(b.labelsOf(s).Metric()).Family
	}
	return series.PartOfName(s.Metric).Family
}

// newest returns the last sample of an entry. For a native histogram its value is only stale, or not.
func (b *Batch) newest(entry int) (last series.Sample, ok bool) {
	if b.Entries[entry].Histograms > 0 {
		last.Timestamp = b.Timestamp(entry)
		if b.OnlyStale(entry) {
			last.Value = staleMarker
		}
		return last, true
	}
	return b.Last(entry)
}

var staleMarker = math.Float64frombits(value.StaleNaN)

func isStale(v float64) bool { return value.IsStaleNaN(v) }

func isFinite(v float64) bool { return v-v == 0 }
