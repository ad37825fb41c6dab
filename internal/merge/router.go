package merge

import (
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// router decides whether a source passes, and makes a group where it can't.
type router struct {
	*tables
	// knowsPast is true if the aggregator was loaded, and so knows which outputs were merged before.
	knowsPast bool
	startTick uint32
}

// maxHeldAlone is how many outputs are held under a rule before it is taken to merge none, if none has had a second source.
const maxHeldAlone = 1 << 14

func (r *router) routeAll(b *Batch) {
	from := r.senders.note(b.Credentials, &r.clock)
	// Of two sources that coincide within one write, neither may pass.
	for changed := true; changed; {
		changed = false
		for i := range b.Sources {
			if s := &b.Sources[i]; s.group == nil && s.Route != Drop {
				changed = r.route(b, s, from) || changed
			}
		}
	}
	r.batches++
	for i := range b.Sources {
		switch s := &b.Sources[i]; {
		case s.group != nil:
			s.group.inFlight++
			b.Merges = true
		case s.passthrough != nil && s.hasSample:
			s.passthrough.note(s.last, s.mayStandAlone() && b.Entries[s.Entry].Histograms == 0, from.number, &r.clock)
			b.number = r.batches
		}
	}
	if b.number != 0 {
		r.passing = append(r.passing, b.number)
	}
}

func (b *Batch) keyOf(s *Source) groupKey {
	return groupKey{s.output, b.Entries[s.Entry].Replica, b.Credentials}
}

// route finds a source's group or passthrough entry. It reports whether it has changed where others belong.
func (r *router) route(b *Batch, s *Source, from *sender) (changed bool) {
	key := b.keyOf(s)
	if s.group, s.passthrough = r.index.find(key), nil; s.group != nil {
		s.Route = Merge
		return false
	}
	p := r.passthroughs.get(key.passthroughKey())
	isOwn := p != nil && p.fingerprint() == key.fingerprint(s.member)
	if p != nil && p.isFromBeforeACrash() && (isOwn || s.isLive()) {
		r.passthroughs.remove(p)
		s.isSuccessor, p, isOwn = !isOwn, nil, false
	}
	if isOwn && !s.isSharedPart() && !b.Entries[s.Entry].Delta && !r.jumpsAhead(s, p) && !r.isMergedInAReplica(key) {
		distinct, added := r.claimPart(b, s)
		if distinct {
			s.Route, s.passthrough = Pass, p
			return added
		}
		p, isOwn = r.passthroughs.get(key.passthroughKey()), false
	}
	return r.routeNew(b, s, p, isOwn, from)
}

func (s *Source) isLive() bool { return s.hasSample && !isStale(s.last.Value) }

// isSharedPart is true for a part that may not pass, even if the source's other parts have.
func (s *Source) isSharedPart() bool { return s.Shared && s.isPart() }

// jumpsAhead reports whether a sample is the first of its series that is far in the future. If it passed,
// and were the only one, the storage would take nothing else under these labels until then.
func (r *router) jumpsAhead(s *Source, p *passthrough) bool {
	return s.removes && s.hasSample && s.last.Timestamp > r.clock.wall+aheadTolerance && (p == nil || !p.is(isAhead))
}

// isMergedInAReplica reports whether a storage that keeps one replica might go from a merged total to this source's own value.
func (r *router) isMergedInAReplica(key groupKey) bool {
	if key.replica == 0 || len(r.index.outputs) == 0 {
		return false
	}
	o := r.index.outputs[key.output.Mixed()]
	return o != nil && o.merged
}

// claimPart makes sure that no other part of a source has been given the same bound.
func (r *router) claimPart(b *Batch, s *Source) (distinct, added bool) {
	if !s.changesBound {
		return true, false
	}
	entry := &b.Entries[s.Entry]
	key := groupKey{output: s.output + series.ID(s.part), replica: entry.Replica}.passthroughKey()
	p := r.passthroughs.get(key)
	if added = p == nil; added {
		p = r.passthroughs.add(key, uint32(entry.ID), &r.clock)
	}
	p.flags = seenStamp(&r.clock)
	return p.fingerprint() == uint32(entry.ID), added
}

// findGroup returns the group of a source, taking up a loaded one if need be.
func (r *router) findGroup(b *Batch, s *Source) *group {
	key := b.keyOf(s)
	if g := r.index.find(key); g != nil {
		return g
	}
	if o := r.index.outputs[s.output.Mixed()]; o != nil && o.groups != nil {
		return r.index.adopt(o, key, s.member, r.metrics.get(b.familyOf(s), s.Rule, &r.clock), &r.clock)
	}
	return nil
}

// routeNew is for a source that has neither a group nor the output to itself. p is the output's passthrough entry, if any.
func (r *router) routeNew(b *Batch, s *Source, p *passthrough, isOwn bool, from *sender) (changed bool) {
	if s.group, s.Route = r.findGroup(b, s), Merge; s.group != nil {
		return true
	}
	key, o := b.keyOf(s), r.index.outputs[s.output.Mixed()]
	wasMerged, isLive := o != nil && o.merged, s.isLive()
	if p != nil && !isOwn && !isLive {
		s.Route = Drop // the end of a series that never flowed is no reason to merge one that does
		return false
	}
	family, rule := r.metrics.get(b.familyOf(s), s.Rule, &r.clock), r.rules.number(s.Rule)
	isSuccessor := p == nil && !wasMerged && (s.isSuccessor || r.followsAnother(key, s))
	isAlone := !wasMerged && !isSuccessor && !b.Entries[s.Entry].Delta && (isOwn && !s.isSharedPart() || p == nil && !s.Shared)
	holds := isAlone && isLive && (r.jumpsAhead(s, p) || s.removes && (s.WasMerged || r.mayHaveBeenMerged(b, s, rule))) && r.memory.HasSpareRoom(newGroupBytes)

	need := newGroupBytes
	if isAlone && !holds {
		need = r.passthroughs.growth()
	}
	// A series that was flowing is never turned away.
	if !s.Moved && !isOwn && !r.metrics.hasRoom(family, need, &r.clock) {
		s.Route = Drop
		return false
	}
	switch {
	case isAlone && !holds && isOwn:
		s.Route, s.passthrough = Pass, p
		return false
	case isAlone && !holds:
		family.passthroughBytes[0] += passthroughBytes * 5 / 4
		p = r.passthroughs.add(key.passthroughKey(), key.fingerprint(s.member), &r.clock)
		p.sender = from.number
		if r.jumpsAhead(s, p) {
			p.flags |= isAhead
		}
		if s.removes {
			r.out.noteAlone(p)
		}
		return true
	}

	s.group = r.index.add(key, family, 0, &r.clock)
	s.group.job = b.jobOf(s)
	if holds {
		s.group.flags, s.group.heldBy = s.group.flags|groupHeld, rule
		r.rules.list[rule].held++
	}
	if p == nil && !s.Moved && (wasMerged || isSuccessor || r.mayHaveBeenMerged(b, s, rule)) {
		s.group.flags |= groupResumes
		if wasMerged {
			s.group.oldUntil = r.clock.wall
		}
	}
	if p != nil && (isOwn || r.senders.other(p, from) == nil) {
		r.continuePassthrough(b, s, p)
	} else if p == nil && s.Shared && !wasMerged {
		// If the other series is an untouched one, its next sample tells what the storage has.
		s.group.rows.add(row{member: uint64(s.output), heard: r.clock.now, flags: rowContinued})
	}
	if !holds {
		s.group.journal(&r.out)
	}
	return true
}

// followsAnother reports whether another source has passed under these labels, and has long been gone. This one's own value would be a jump.
func (r *router) followsAnother(key groupKey, s *Source) bool {
	return s.removes && r.newSources.isKnown(key.passthroughKey()) && !r.newSources.isKnown(key.sourceKey(s.member))
}

// mayHaveBeenMerged reports whether the storage may have a merged series under a source's
// labels, from a guard whose state is lost. The source's own value would then be a jump.
func (r *router) mayHaveBeenMerged(b *Batch, s *Source, rule ruleNumber) bool {
	if r.knowsPast || !r.rules.list[rule].hasMerged && r.rules.list[rule].held >= maxHeldAlone {
		return false
	}
	isBacklog := s.last.Timestamp < r.startedAt-sendDeadline
	return isBacklog || r.clock.ticks-r.startTick < window.TicksPerSlice && !r.seenJobs[b.jobOf(s)]
}

// jobLabels tell apart the senders' jobs, whose scrapes come in their own time.
var jobLabels = []string{"cluster", "job", "prometheus"}

func (b *Batch) jobOf(s *Source) uint32 { return uint32(b.Terms(s.Entry, jobLabels) + b.Credentials) }

// continuePassthrough makes the source that has passed so far the first row of a new group.
func (r *router) continuePassthrough(b *Batch, s *Source, p *passthrough) {
	g, c := s.group, &r.clock
	defer r.passthroughs.remove(p)
	if !p.is(hasPassed) {
		return // it is in this very write
	}
	g.cursor, g.after = max(g.cursor, p.lastTimestamp(s.last.Timestamp)), r.batches
	silence := int64(max(p.age(c)-1, 0)) * c.slice
	first := g.rows.add(row{member: uint64(p.fingerprint()) - g.key.replica, heard: c.after(-silence), flags: rowUnnamed})
	if p.is(hasEnded) {
		first.flags |= rowEnded
	}
	isGaugeNamedCount := s.isPart() && s.mayStandAlone() && r.types.Of(r.rulesFiles, b.labelsOf(s)).As != policy.AsCounter
	if !p.is(hasValue) || s.isPart() && !isGaugeNamedCount {
		// The storage may have some of this source's parts, and some of an untouched one's. Only 0 follows both.
		isMixed := s.isSharedPart() && p.fingerprint() == g.key.fingerprint(s.member)
		if !p.is(hasEnded) && !g.is(groupHeld) && !isMixed {
			first.flags |= rowContinued
		}
		return
	}
	at, _ := r.addColumn(b, s, false)
	col := &g.columns.list[at]
	first.last = g.rows.newScrape(scrape{timestamp: g.cursor})
	g.rows.valuesOf(first.last)[0], col.shown = p.lastValue(), !p.is(hasEnded)
	// Replicas may have begun with different sources, so they start from 0 together.
	if g.key.replica == 0 {
		col.total = p.lastValue()
	}
}
