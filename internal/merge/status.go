package merge

import (
	"slices"

	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// maxListed is how many metrics a Status names in each of its maps, at most.
const maxListed = 1000

const (
	quantileWarning = "Quantiles of different sources can't be merged, so they are dropped. The summary's _sum and _count are merged."
	bucketsWarning  = "The merged histograms have different buckets. Only those that all have are forwarded, so quantiles are coarser."
	kindsWarning    = "Floats, exponential native histograms and those with custom buckets can't be added together, so some sources are left out."
	deltasWarning   = "Deltas were dropped, since they came so long after later ones that they may have been counted before."
	sendersWarning  = "Senders with different credentials lead to the same merged series, so all but one have the label " + SenderLabel + "."
)

// Status is an aggregator's share of the reports, as of the last tick. Its maps are read-only.
type Status struct {
	// Series counts the merged series.
	Series int
	// Saved counts for each rule the series that merging keeps from the storage.
	Saved map[string]int
	// Withheld counts for each metric the outputs that are not forwarded:
	// quantiles, buckets that not all sources have, and other spellings of a bound.
	Withheld map[string]int
	// WithheldOfTeam is the same for each team, by the term of its label. Series without one are under 0.
	WithheldOfTeam map[uint64]map[string]int
	// Warnings holds sentences about a metric, by its forwarded name.
	Warnings map[string][]string
	// OutOfMemory counts the entries that were dropped for lack of memory, for each metric or
	// family that has lost one within the last slice. Those without room for a name are under "".
	OutOfMemory map[string]uint64
}

// Status returns the figures of the last tick.
func (a *Aggregator) Status() Status {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.status
}

// Advance does what the tenant's clock has brought. Call it at every tick.
func (a *Aggregator) Advance() {
	a.sweeping.Lock()
	defer a.sweeping.Unlock()
	count := statusBuilder{teamLabel: a.opts.TeamLabel, Status: Status{
		Saved: map[string]int{}, Withheld: map[string]int{}, WithheldOfTeam: map[uint64]map[string]int{}, Warnings: map[string][]string{},
	}}
	next, kept := 0, 0
	a.inSteps(func() (work int) {
		x := &a.index
		if next == len(x.list) {
			clear(x.list[kept:])
			x.list = x.list[:kept]
			return 0
		}
		g := x.list[next]
		next++
		if !g.is(groupGone) {
			a.closer.age(g)
		}
		if !g.is(groupGone) {
			count.add(g, &a.clock)
			x.list[kept] = g
			kept++
		}
		return 1 + len(g.rows.list)*len(g.columns.list)
	}, nil)

	a.lock()
	now, before := a.clock.ticks, a.sweptAt
	a.sweptAt, a.status = now, count.finish(a.tables)
	a.unlock()
	if now/window.TicksPerSlice != before/window.TicksPerSlice {
		a.expire(now/window.TicksPerWindow != before/window.TicksPerWindow)
	}
}

// expire runs once a slice.
func (a *Aggregator) expire(newWindow bool) {
	next := 0
	a.inSteps(func() (work int) {
		next = a.passthroughs.expire(next, &a.clock, func(p *passthrough) {
			a.newSources.remember(sourceKey(p.id(), p.fingerprint()), a.clock.ticks, a.memory)
			a.newSources.remember(p.id(), a.clock.ticks, a.memory)
		})
		return min(next, pageEntries/8)
	}, nil)

	a.lock()
	defer a.unlock()
	a.index.expireOutputs(&a.clock)
	a.metrics.expire(&a.clock, newWindow)
	a.senders.expire(&a.clock)
	a.newSources.expire(a.clock.ticks)
	a.deltas.rotate(&a.clock)
	if a.clock.ticks-a.router.startTick >= window.TicksPerSlice {
		a.seenJobs = nil
	}
	for _, m := range a.metrics.byName {
		if m.behaviour != 0 || m.bytes > 0 {
			// The table of types keeps what is asked for.
			a.closer.tellTypes(m)
			a.types.Declared(m.name)
		}
	}
}

// Has reports whether a series is a source that has its memory, for any sender.
func (a *Aggregator) Has(offered, forwarded series.Labels) bool {
	id := identityOf(a.hasher, a.hasher.ID(offered), offered, forwarded)
	a.lock()
	defer a.unlock()
	if o := a.index.outputs[id.output.Mixed()]; o != nil {
		for g := range o.all() {
			if g.rows.find(id.member) != nil {
				return true
			}
		}
	}
	p := a.passthroughs.get(groupKey{output: id.output}.passthroughKey())
	return p != nil && p.fingerprint() == uint32(id.member)
}

// statusBuilder adds up the groups, once a tick.
type statusBuilder struct {
	Status
	saved     []int // by ruleNumber
	teamLabel string
}

func (s *statusBuilder) add(g *group, c *clock) {
	for i := range g.columns.list {
		if m := g.columns.list[i].metric; m != nil {
			m.usedAt = c.ticks
		}
	}
	s.Series += len(g.columns.list)
	if g.is(groupLoaded|groupHeld) || isCountedByASibling(g) {
		return
	}
	for i := range g.columns.list {
		col := &g.columns.list[i]
		if col.series == nil {
			continue
		}
		// One source of each output is not saved: an untouched one, or else the first.
		var kept ruleNumber
		sources := 0
		for n := range g.rows.list {
			if r := &g.rows.list[n]; g.rows.hasPart(r, i) {
				s.saved = append(s.saved, make([]int, max(int(r.rule)+1-len(s.saved), 0))...)
				s.saved[r.rule]++
				if sources == 0 || r.rule == 0 {
					kept = r.rule
				}
				sources++
			}
		}
		if withheld := col.isCrowded() || col.hidden; sources > 0 && withheld {
			s.withhold(col)
		} else if sources > 0 {
			s.saved[kept]--
		}
		s.warn(col, col.isCrowded() && sources > 1, quantileWarning)
		s.warn(col, g.is(mixedBuckets), bucketsWarning)
		s.warn(col, g.is(mixedKinds), kindsWarning)
		s.warn(col, c.ticks < col.metric.lateDeltasUntil, deltasWarning)
		s.warn(col, g.number != 0, sendersWarning)
	}
	for _, part := range g.columns.spellings {
		if col := &g.columns.list[g.columns.find(part)]; col.metric != nil {
			s.withhold(col)
		}
	}
}

func (s *statusBuilder) withhold(col *column) {
	var team uint64
	if i := slices.IndexFunc(col.series.Labels, func(l *series.Label) bool { return l.Name == s.teamLabel }); i >= 0 {
		team = col.series.Labels[i].Term
	}
	if s.WithheldOfTeam[team] == nil {
		s.WithheldOfTeam[team] = map[string]int{}
	}
	s.Withheld[col.metric.name]++
	s.WithheldOfTeam[team][col.metric.name]++
}

// isCountedByASibling picks one group to count for all the replicas, and for renewed credentials: that with the most sources.
func isCountedByASibling(g *group) bool {
	isEarlier := true
	for other := range g.output.all() {
		isEarlier = isEarlier && other != g
		more := len(other.rows.list) - len(g.rows.list)
		if other != g && other.number == g.number && !other.is(groupLoaded) && (more > 0 || more == 0 && isEarlier) {
			return true
		}
	}
	return false
}

func (s *statusBuilder) warn(col *column, applies bool, warning string) {
	if name := col.metric.name; applies && len(s.Warnings) < maxListed && !slices.Contains(s.Warnings[name], warning) {
		s.Warnings[name] = append(s.Warnings[name], warning)
	}
}

func (s *statusBuilder) finish(t *tables) Status {
	for n, saved := range s.saved {
		if n > 0 && saved > 0 {
			s.Saved[t.rules.list[n].name] = saved
		}
	}
	s.OutOfMemory = map[string]uint64{}
	note := func(m *metric) {
		if m.dropped > 0 && t.clock.ticks-m.droppedAt <= window.TicksPerSlice && len(s.OutOfMemory) < maxListed {
			s.OutOfMemory[m.name] = m.dropped
		}
	}
	note(&t.metrics.unlisted)
	for _, m := range t.metrics.byName {
		note(m)
	}
	return s.Status
}
