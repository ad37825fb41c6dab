package merge

import (
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/series"
)

// closer closes the slots of groups, and sees to what a group needs before its first.
type closer struct {
	*tables
	scratch series.Labels
}

// closeSlots closes every slot of a group that is ready. When draining, every one is.
func (k *closer) closeSlots(g *group, draining bool) {
	if g.is(groupSharesSource) {
		k.endLeavingSources(g, draining)
		k.endMovedSources(g)
	}
	c, waited := &k.clock, g.rows.pending
	// A merged sample must not overtake the last passthrough one.
	if waited > 0 && (len(k.passing) == 0 || k.passing[0] > g.after) {
		k.setTypes(g)
		most := math.MaxInt
		if !draining && k.isBacklogTooLarge(g) {
			draining, most = true, slotsAtOnce // it can't wait for the other shards'
		}
		for ; g.rows.pending > 0 && most > 0; most-- {
			s := g.oldestSlot(c, draining)
			if !s.isReady(g, c) || !g.is(groupStarted) && !k.start(g, &s) {
				break
			}
			k.closeSlot(g, &s)
		}
	}
	if g.is(groupGone) {
		return
	}
	// Looking costs a pass over the rows, so it is done about once a slot.
	cells := int32(len(g.rows.list)) * g.rows.columns
	if g.rows.pending < waited {
		g.checkAt, g.taken = (waited-g.rows.pending)*g.rows.columns, g.rows.pending*g.rows.columns
		g.checkAt = max(min(g.checkAt, cells), g.taken+1, cells/8)
	} else {
		g.checkAt = max(g.taken+max(g.taken/4, cells/8, 1), cells)
	}
	k.index.recharge(g)
}

// slotsAtOnce keeps the samples of a large backlog from filling the memory before they reach the queue.
const slotsAtOnce = 16

func (k *closer) isBacklogTooLarge(g *group) bool {
	scrapes := int(g.rows.pending) / max(len(g.rows.list), 1)
	return scrapes >= 2*slotsAtOnce && !k.memory.HasSpareRoom(int(g.bytes)) || scrapes > 4 && !k.memory.HasRoomFor(g.family.bytes, int(g.bytes))
}

func (k *closer) closeSlot(g *group, s *slot) {
	c, isFirst := &k.clock, !g.is(groupStarted)
	if g.is(groupUnsettled) {
		k.settleSpelling(g)
	}
	if isFirst && g.rows.isDelta() {
		k.emitZero(g, s)
	}
	if s.hasNewSource {
		k.doubtNewSources(g)
	}
	if g.addSlot(s, c); s.timestamp > g.floor+g.width(c) {
		g.flags &^= groupReplays // what is older from now on has a clock that is behind
	}
	if g.key.replica != 0 && g.hasSibling() {
		g.followReplicas(s, isFirst, c)
	}
	if g.is(groupResumes) && s.lacksOldSource(g, isFirst, c) {
		g.cursor = s.timestamp
		return
	}
	// A first slot of nothing but scrapes from before the floor only gives values to rise from.
	if !s.isOvertaken && (s.start != noScrape || g.cursor > g.floor || !isFirst) {
		g.emit(s.timestamp, c, &k.out)
	}
}

// doubtNewSources is for those in a target's first scrape. Only its `up` shows that, which may have come after them.
func (k *closer) doubtNewSources(g *group) {
	for i := range g.rows.list {
		r := &g.rows.list[i]
		if r.is(rowNew|rowMaybeNew) && r.first != 0 && k.newSources.isFirstScrape(r.address, g.rows.at(r.first).timestamp, g.width(&k.clock), &k.clock) {
			r.flags &^= rowNew | rowMaybeNew
		}
	}
}

// start prepares a group's first slot, which it may change. It reports whether that can close.
func (k *closer) start(g *group, s *slot) bool {
	if !s.draining && !g.rows.isDelta() && k.seenJobs != nil {
		k.seenJobs[g.job] = true
	}
	// A stop is no reason to believe a first sample from the future, which would lock out the other sources.
	if s.draining && g.interval == 0 && s.timestamp > k.clock.wall+aheadTolerance && !g.rows.isDelta() {
		return false
	}
	if g.is(groupHeld) {
		if g.inFlight > 0 || k.release(g) {
			return false
		}
		k.stopHolding(g)
	}
	if g.isSuperseded(&k.clock) {
		k.out.Incomplete++
		k.index.remove(g, &k.clock)
		return false
	}
	if s.isCutShort(g, &k.clock) || !k.claimLabels(g, s.draining) {
		return false
	}
	switch {
	case g.is(groupResumes) && g.cursor == never:
		if s.start < k.startedAt-g.width(&k.clock) && g.hasOtherSender() {
			g.cursor = k.startedAt // the other may have had these labels until then
		} else {
			g.skipToCurrentSources(&k.clock)
		}
	case g.movedAt != never || g.cursor != g.floor:
		// Its sources have joined it one by one.
		g.columns.observe((*metrictype.Evidence).AddChurn)
	}
	if g.is(groupResumes) {
		g.columns.observe((*metrictype.Evidence).AddUnknownPast)
	}
	g.skipSplitScrape()
	k.setTypes(g)
	if s.wouldResumeBlindly(g, &k.clock) {
		return false
	}
	for i := range g.columns.list {
		if col := &g.columns.list[i]; col.mayBeEither() {
			col.metric.watched = true
		}
	}
	*s = g.oldestSlot(&k.clock, s.draining)
	return true
}

// release turns a held group into a passthrough series, unless another source has its output.
func (k *closer) release(g *group) bool {
	key, source := g.key.passthroughKey(), g.key.fingerprint(g.rows.list[0].member)
	p := k.passthroughs.get(key)
	// One that left before its second scrape may not have been alone.
	leftEarly := g.is(groupResumes) && g.rows.list[0].is(rowLeft) && g.rows.list[0].interval == 0
	if g.output.merged || leftEarly || p != nil && p.fingerprint() != source {
		return false
	}
	if p == nil {
		p = k.passthroughs.add(key, source, &k.clock)
	}
	k.out.noteAlone(p)
	last, isFloat := g.release(&k.out)
	p.note(last, isFloat && len(g.columns.list) == 1 && (&identity{part: g.columns.list[0].part}).mayStandAlone(), k.senders.note(g.key.credentials, &k.clock).number, &k.clock)
	// From now on the journal would know of a merged output, so a crash calls for no holding.
	k.out.journal.begin()
	k.rules.list[g.heldBy].held--
	k.index.remove(g, &k.clock)
	return true
}

// claimLabels gives a group labels that no other sender writes. It reports false while that is unclear.
func (k *closer) claimLabels(g *group, draining bool) bool {
	c := &k.clock
	p := k.passthroughs.get(g.key.passthroughKey())
	var least uint16
	if !g.is(groupStarted) {
		least = k.index.formerNumber(g)
	}
	if p == nil && g.number+least == 0 && !g.hasSibling() {
		return true
	}
	var plainIsTaken bool
	if p != nil && !p.is(hasEnded) && p.age(c) <= 1 {
		other := k.senders.other(p, k.senders.byCredentials[g.key.credentials])
		plainIsTaken = other != nil && int64(int32(other.heard-g.born)) > max(g.width(c)/2, c.step())
	}
	number, replaced, decided := g.chooseNumber(least, plainIsTaken, c, draining)
	if !decided || g.is(groupStarted) && number != 0 {
		return false
	}
	// Each sender has its own queue, so the other's last sample gets a head start.
	if replaced != nil && (replaced.inFlight > 0 || !draining && c.since(replaced.emitted) == 0) {
		return false
	}
	if g.is(groupStarted) {
		g.end(g.cursor+1, &k.out)
		g.columns.restart()
		g.output.floor = max(g.output.floor, g.cursor) // for the next sender to get its number
	}
	if replaced != nil {
		// Its counters start from 0. The other may be another tenant of the storage, so rising from its values could be a spike.
		// What it has had may be sent again, and is below the floor.
		g.cursor, g.floor = max(g.cursor, replaced.cursor), max(g.floor, replaced.cursor)
		if g.rows.repeats(&replaced.rows) {
			g.flags |= groupReplays
		}
		k.index.remove(replaced, c)
	} else if !g.is(groupStarted) && g.isNewShard(c) {
		g.flags &^= groupResumes
	}
	if p != nil && number == 0 {
		g.cursor = max(g.cursor, p.lastTimestamp(max(g.cursor, c.wall)))
		k.passthroughs.remove(p)
	}
	k.renumber(g, number)
	return true
}

func (k *closer) renumber(g *group, number uint16) {
	for i := range g.columns.list {
		if col := &g.columns.list[i]; col.series != nil && number != g.number {
			k.relabel(g, col, numbering(number))
			col.shown = false
		}
	}
	if was := g.number; was+number != 0 {
		g.number = number
		k.index.rememberNumber(g, &k.clock, &k.out)
	}
}

func (k *closer) relabel(g *group, col *column, edit *series.Edit) {
	s := k.labels.newSeries(k.hasher, edit.Apply(nil, col.series.AppendLabels(nil)))
	s.Credentials, s.Replica, s.Rewrites = col.series.Credentials, col.series.Replica, col.series.Rewrites
	g.columns.setSeries(col, s)
}

// setTypes tells the table of types what a group's values have shown, and asks it again if it or the rules have changed.
func (k *closer) setTypes(g *group) {
	for i := range g.columns.list {
		if col := &g.columns.list[i]; col.observed && col.metric.name != "" && (i == 0 || col.metric != g.columns.list[i-1].metric) {
			if behaviour := col.metric.evidence.Behaviour(); behaviour != col.metric.behaviour {
				col.metric.behaviour = behaviour
				k.tellTypes(col.metric)
			}
		}
	}
	if version := 1 + k.reloads + k.types.Version(); g.typed != version {
		g.typed = version
		g.columns.setTypes(k.typeOf)
	}
}

func (k *closer) typeOf(s *Series) metrictype.Type {
	k.scratch = s.AppendLabels(k.scratch[:0])
	return k.types.Of(k.rulesFiles, k.scratch)
}

func (k *closer) tellTypes(m *metric) {
	if news := k.types.LearnValues(m.name, m.behaviour); news != nil {
		k.out.Types = append(k.out.Types, news)
	}
}

// age does what silence brings to a group: its last rises, its stale markers, and the end of its rows.
func (k *closer) age(g *group) {
	c := &k.clock
	g.born = c.capped(g.born)
	if g.inFlight > 0 {
		return
	}
	if g.number != 0 && !g.is(groupLoaded) && g.rows.pending == 0 && !c.isSilent(g.heard) && c.isSilent(g.born) {
		k.index.rememberNumber(g, c, &k.out)
		k.claimLabels(g, false) // the other sender may be gone
	}
	if g.rows.pending == 0 && g.is(groupStarted) && !g.is(groupLoaded) {
		isSilent := c.isSilent(g.heard)
		if isSilent || !slices.ContainsFunc(g.rows.list, func(r row) bool { return g.isLive(&r, c) }) {
			for steps := c.since(g.emitted) / g.width(c); steps > 0 && g.columns.isOwed(); steps-- {
				k.closeSlot(g, &slot{start: g.cursor, end: never, aheadOf: noScrape, timestamp: g.cursor + g.width(c)})
			}
		}
		// A sender of deltas leaves out the series that are idle, so silence is no end.
		if isSilent && !g.columns.isOwed() && !g.rows.isDelta() {
			g.end(g.cursor+max(g.width(c)*9/10, 1), &k.out)
		}
	}
	if g.columns.isOwed() && !g.is(groupLoaded) {
		return
	}
	g.rows.compact(func(r *row) bool {
		if !c.isForgotten(r.heard) {
			return false
		}
		k.newSources.remember(g.key.sourceKey(r.member), c.ticks, k.memory)
		return true
	})
	k.index.recharge(g)
	if len(g.rows.list) == 0 && c.isSilent(g.heard) || g.is(groupHeld) && g.rows.pending == 0 && c.isSilent(g.heard) {
		if g.is(groupHeld) {
			k.rules.list[g.heldBy].held--
		} else if g.columns.isOwed() {
			k.out.Incomplete++ // it was loaded, and no source has brought its labels
		}
		k.index.remove(g, c)
	}
}
