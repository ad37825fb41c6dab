package remotewrite

import (
	"strings"

	"github.com/cardguard/cardguard/internal/nhcb"
	"github.com/cardguard/cardguard/series"
)

// maxFamilies is how many families a translation remembers. Past that, one to 1.0
// may list a family again, and one to 2.0 leaves its series without metadata.
const maxFamilies = 512

func (e *encoder) metricOf(i int, edit *series.Edit) string {
	if edit == nil {
		return e.in.Metric(i)
	}
	var room [8]series.Label
	return edit.Apply(room[:0], series.Labels{{Name: series.NameLabel, Value: e.in.Metric(i)}}).Metric()
}

// listMetadata moves the metadata of a 2.0 entry to the list of 1.0, once for each family.
func (e *encoder) listMetadata(i int, edit *series.Edit) {
	metric := e.metricOf(i, edit)
	if metric == e.listed || metric == "" {
		return
	}
	inline := e.in.inlineMetadata(&e.in.locations[i])
	if inline == (inlineMetadata{}) {
		return
	}
	e.listed = metric
	family := familyOf(metric, typeOf(inline.typeNumber))
	if _, listed := e.families[family]; listed {
		return
	}
	if len(e.families) == maxFamilies {
		clear(e.families)
	}
	d := metadata{inline.typeNumber, e.in.text(inline.helpRef), e.in.text(inline.unitRef)}
	e.families[family] = d
	e.makeRoom(len(family) + len(d.help) + len(d.unit) + 5*maxHeadBytes)
	e.w.chunk = appendV1Metadata(e.w.chunk, family, d)
}

func (e *encoder) readMetadataList() {
	for family, d := range e.in.metadataList {
		if len(e.families) < maxFamilies {
			e.families[family] = d
		}
	}
}

// attachMetadata appends what the list of a 1.0 request says of an entry's family.
func (e *encoder) attachMetadata(dst []byte, i int, edit *series.Edit) []byte {
	var d metadata
	if len(e.families) > 0 {
		metric := e.metricOf(i, edit)
		d = e.families[metric]
		if family := metric[:max(0, strings.LastIndexByte(metric, '_'))]; d == (metadata{}) && familyOf(metric, typeOf(e.families[family].typeNumber)) == family {
			d = e.families[family]
		}
	}
	if declared := e.in.locations[i].declared; declared != 0 {
		d.typeNumber = uint32(declared)
	}
	return appendInlineMetadata(dst, d.typeNumber, e.table.add(d.help), e.table.add(d.unit))
}

// mayBeConverted reports whether an entry has custom buckets, or could end or
// illustrate a series that had them: stale markers and exemplars come without.
func (e *encoder) mayBeConverted(i int) bool {
	entry := &e.in.entries[i]
	return e.in.locations[i].customBuckets || e.converter.InUse() && (entry.Samples == 0 || entry.Histograms > 0 || entry.Stale)
}

// convert writes an entry as a classic histogram, and reports whether it is one.
// An invalid histogram has no such form, so it is left out, and taken off the counts.
func (e *encoder) convert(i int, edit *series.Edit, counts *Counts) bool {
	in := e.in
	ls, err := in.Labels(nil, i)
	if err != nil {
		return false
	}
	if edit != nil {
		ls = edit.Apply(nil, ls)
	}
	ls = in.ReplicaLabels(ls, i)
	ls.Sort()
	native := nhcb.Series{Labels: ls, Samples: in.Samples(nil, i), Exemplars: in.Exemplars(nil, i, edit)}
	if native.Histograms, err = in.Histograms(nil, i); err != nil {
		if !in.locations[i].customBuckets {
			return false
		}
		counts.Histograms -= int(in.entries[i].Histograms)
	}
	classic := e.converter.Convert(e.tenant, native)
	if classic == nil {
		return err != nil
	}
	for s := range classic {
		if e.w.overLimit() {
			break
		}
		e.makeRoom(int(in.locations[i].textKiB)<<10 + chunkBytes/64)
		e.w.chunk = appendV1Series(e.w.chunk, s.Labels, s.Samples, s.Histograms, s.Exemplars)
	}
	if in.version == V2 {
		e.listMetadata(i, edit)
	}
	return true
}
