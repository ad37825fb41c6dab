package merge

import (
	"cmp"
	"math"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// filler puts the samples of sources into their groups.
type filler struct {
	*tables
	histograms []series.Histogram
	exemplars  []series.Exemplar
}

const sourcesAhead = 32

// prefetch reads what take will need of each source's group, so that the CPU waits for all of them at once.
//
//go:noinline
func prefetch(sources []Source) (unused uint64) {
	var rows [sourcesAhead]*row
	for i := range sources {
		if g := sources[i].group; g != nil && len(g.columns.list) > 0 && len(g.rows.list) > 0 {
			rows[i] = &g.rows.list[int(g.rows.next)%len(g.rows.list)]
			unused += g.columns.list[0].part + rows[i].member + uint64(g.heard)
		}
	}
	for i, r := range rows[:len(sources)] {
		if r == nil {
			continue
		}
		t := &sources[i].group.rows
		for _, id := range [...]scrapeID{r.newest(), t.free} {
			if id != 0 {
				unused += uint64(t.at(id).timestamp) + math.Float64bits(t.valuesOf(id)[0])
			}
		}
	}
	return unused
}

// take returns what has become of the source.
func (f *filler) take(b *Batch, s *Source) Route {
	g, c := s.group, &f.clock
	defer f.index.recharge(g)
	at := g.columns.find(s.part)
	if at < 0 || g.columns.list[at].series == nil {
		var ok bool
		if at, ok = f.addColumn(b, s, !s.Moved); !ok {
			return Drop
		}
	}
	r, col := g.rows.find(s.member), &g.columns.list[at]
	hasComeOver := r == nil && g.hasSibling() && s.isLive() && f.noteShared(g, s.member, s.last.Timestamp)
	if r == nil {
		if r = f.addRow(b, s, hasComeOver); r == nil {
			return Drop
		}
	}
	if f.rules.list[r.rule].name != s.Rule {
		was := cmp.Or(r.rule, g.rows.list[0].rule)
		if r.rule = f.rules.number(s.Rule); was != 0 && was != r.rule {
			g.flags |= mixedRules
		}
	}
	if r.is(rowContinued) {
		// The storage has the series, with the bound as this source spells it.
		if col.hasBound() && !col.settled {
			g.columns.setSeries(col, f.newSeries(b, s))
		}
		col.shown, col.settled = true, true
	}
	if s.Moved {
		g.movedAt = max(g.movedAt, s.last.Timestamp)
	}
	if col.reloads != f.reloads {
		col.reloads, col.series.Rewrites = f.reloads, f.rewrites
	}
	isTaken := f.takeSamples(b, s, r, at)
	if r.is(rowNew) && r.first == r.tail && s.hasSample && (col.kind != series.Sum || len(g.columns.list) == 1) {
		g.family.firstValues.note(s.last.Value, targetOf(&b.Batch, s.Entry), s.last.Timestamp, g.width(c), c.ticks)
	}
	r.heard, g.heard = c.now, c.now
	f.index.wait(g, c)
	if !isTaken || col.isCrowded() {
		return Drop
	}
	return Merge
}

// takeSamples reports false if a delta has come too late.
func (f *filler) takeSamples(b *Batch, s *Source, r *row, column int) (isTaken bool) {
	g, entry, isTaken := s.group, &b.Entries[s.Entry], true
	r.flags &^= rowDelta
	if entry.Delta {
		r.flags |= rowDelta
		if !g.is(groupStarted) {
			g.noteFirstDelta(b, s)
		}
	}
	take := func(sample series.Sample, h *histogram.FloatHistogram) {
		switch {
		case entry.Delta && !f.isNewDelta(entry, sample):
		case entry.Delta && !f.placeDelta(g, r, &sample):
			isTaken, g.columns.list[column].metric.lateDeltasUntil = false, f.clock.ticks+window.TicksPerWindow
		default:
			g.take(r, column, sample, h, &f.clock)
		}
	}
	if entry.Samples == 1 && entry.Histograms == 0 {
		take(s.last, nil)
	} else {
		b.samples = b.Samples(b.samples[:0], s.Entry)
		for _, sample := range b.samples {
			take(sample, nil)
		}
	}
	if entry.Histograms > 0 && !s.isPart() {
		f.histograms, _ = b.Histograms(f.histograms[:0], s.Entry) // the storage would refuse invalid ones too
		for _, h := range f.histograms {
			if isStale(h.Value.Sum) {
				take(series.Sample{Timestamp: h.Timestamp, Value: staleMarker}, nil)
			} else {
				take(series.Sample{Timestamp: h.Timestamp, Value: h.Value.Count}, h.Value)
			}
		}
		clear(f.histograms)
	}
	if entry.Exemplars > 0 {
		f.exemplars = b.Exemplars(f.exemplars[:0], s.Entry, s.Edit)
		for _, e := range f.exemplars {
			g.columns.list[column].openExtra().noteExemplar(e)
		}
		clear(f.exemplars)
	}
	return isTaken
}

// addRow returns nil if there is no memory for a source that has not been flowing.
func (f *filler) addRow(b *Batch, s *Source, isOld bool) *row {
	g, c := s.group, &f.clock
	if len(g.rows.list) > 0 && !s.Moved && !f.metrics.hasRoom(g.family, g.rows.growth(), c) {
		return nil
	}
	r := row{member: s.member, heard: c.now}
	if !s.Moved && !isOld {
		r.address = addressOf(&b.Batch, s.Entry)
		r.flags = f.newness(b, s, r.address+g.key.replica)
	}
	if len(g.rows.list) == 1 {
		f.rules.list[f.rules.number(s.Rule)].hasMerged = true
		f.stopHolding(g)
	}
	return g.rows.add(r)
}

// newness returns the flags that say whether the first values of a source count.
func (f *filler) newness(b *Batch, s *Source, target uint64) (flags rowFlags) {
	g, c, n := s.group, &f.clock, &f.newSources
	switch {
	case g.family.dropped > 0 && c.ticks-g.family.droppedAt <= sourceTicks: // it may have found no memory before
		return 0
	case n.isKnown(uint64(b.Entries[s.Entry].ID)), n.isKnown(g.key.sourceKey(s.member)):
		return 0
	case n.isFirstScrape(target, b.firstTimestamp(s), g.width(c), c):
		return 0
	}
	// Renewed credentials bring old sources.
	from := f.senders.byCredentials[b.Credentials]
	isOldSender := from != nil && c.since(from.since)+c.step() >= c.slice || len(f.senders.byCredentials) == 1
	if isOldSender && n.hasWatched(s.Rule, target, c.ticks) {
		flags = rowNew
	}
	if g.is(groupStarted) {
		flags |= rowMaybeNew
	}
	return flags
}

func (t *tables) stopHolding(g *group) {
	if g.is(groupHeld) {
		g.flags &^= groupHeld
		t.rules.list[g.heldBy].held--
		g.journal(&t.out)
	}
}

// addColumn finds or makes the column of a source by its labels.
func (t *tables) addColumn(b *Batch, s *Source, needsRoom bool) (at int, ok bool) {
	g := s.group
	labels := b.labelsOf(s)
	part := series.PartOf(labels)
	col := column{part: s.part, kind: part.Kind, bound: math.NaN(), shown: g.floor != never && part.Kind != series.Quantile}
	if at = g.columns.find(s.part); at < 0 {
		col.bound = boundOf(part)
		if at, ok = g.columns.place(&col); ok {
			g.columns.addSpelling(s.part, at)
		} else if len(g.columns.list) == maxColumns || needsRoom && len(g.columns.list) > 0 &&
			!t.metrics.hasRoom(g.family, columnBytes+seriesBytes+8*len(g.rows.scrapes), &t.clock) {
			return 0, false
		} else {
			g.columns.insert(at, col)
			g.rows.insertColumn(at)
		}
	}
	if c := &g.columns.list[at]; c.series == nil {
		c.metric, c.observed, c.unmergeable = t.metrics.get(labels.Metric(), s.Rule, &t.clock), true, part.Kind == series.Quantile
		g.columns.setSeries(c, t.newSeries(b, s))
		g.flags, g.typed = g.flags|groupUnsettled, 0
		for i := range g.rows.list {
			// The sources of a loaded group count too, or a single rise would pass for much evidence.
			if r := &g.rows.list[i]; r.last != 0 && isFinite(g.rows.valuesOf(r.last)[at]) {
				c.metric.evidence.AddSource(g.rows.at(r.last).timestamp, g.rows.valuesOf(r.last)[at])
			}
		}
	}
	return at, true
}

// newSeries makes the series of a source's labels, for its group if it has one.
func (t *tables) newSeries(b *Batch, s *Source) *Series {
	ls := b.storedLabelsOf(s)
	if s.group != nil && s.group.number != 0 {
		ls = numbering(s.group.number).Apply(nil, ls)
	}
	made := t.labels.newSeries(t.hasher, ls)
	made.Credentials, made.Replica = b.Credentials, b.Entries[s.Entry].Replica
	if made.Replica != 0 {
		made.Replica += t.hasher.Text(ls.Get(t.rulesFiles.ClusterLabel(b.ReplicaLabels(nil, s.Entry))))
	}
	return made
}
