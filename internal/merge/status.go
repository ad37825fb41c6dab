package merge

import (
	"math"
	"slices"
	"strings"
)

// maxWarned is how many metrics Status has warnings about, at most.
const maxWarned = 1000

const (
	quantileWarning = "Quantiles of different sources can't be merged, so they are dropped. The summary's _sum and _count are merged."
	bucketsWarning  = "The merged histograms have different buckets. Only those that all have are forwarded, so quantiles are coarser."
	kindsWarning    = "Floats, exponential native histograms and those with custom buckets can't be added together, so some sources are left out."
)

// Status is a merger's share of the reports. Its maps are read-only.
type Status struct {
	// Saved counts for each rule the series that merging keeps from the storage.
	Saved map[string]int
	// Unmergeable counts for each metric the outputs that are dropped, since they are quantiles.
	Unmergeable map[string]int
	// Pending counts the merged samples that wait for the upstream.
	Pending int
	// Failing is true while the upstream doesn't take them.
	Failing bool
	// Refused counts the merged samples that the upstream has refused for good.
	Refused uint64
	// Dropped counts the entries that were dropped for lack of memory.
	Dropped uint64
	// MemoryFull is true if one was within the last quarter window.
	MemoryFull bool
	// Warnings holds sentences about a metric, by its forwarded name.
	Warnings map[string][]string
}

// Status is cheap, and at most a tick old.
func (m *Merger) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &m.tally
	s := Status{
		Saved: t.saved, Unmergeable: t.unmergeable, Warnings: t.warnings, Refused: t.refused, Dropped: t.dropped,
		MemoryFull: t.dropped > 0 && m.clock.tick-t.droppedAt <= quarterTicks,
	}
	for _, l := range m.lanes {
		s.Pending += l.queued
		s.Failing = s.Failing || l.failing
	}
	return s
}

// tally holds the figures of Status.
type tally struct {
	rules              ruleNames
	saved, unmergeable map[string]int
	warnings           map[string][]string
	dropped, refused   uint64
	// droppedAt and quietUntil are ticks.
	droppedAt, quietUntil uint32
}

func (t *tally) noteDrop(tick uint32) { t.dropped, t.droppedAt = t.dropped+1, tick }

// mayComplain allows one line in the log every quarter window.
func (t *tally) mayComplain(tick uint32) bool {
	if tick < t.quietUntil {
		return false
	}
	t.quietUntil = tick + quarterTicks
	return true
}

func (t *tally) publish(c *census) {
	t.saved, t.unmergeable, t.warnings = nil, c.unmergeable, c.warnings
	for n, saved := range c.saved {
		if n > 0 && saved > 0 {
			if t.saved == nil {
				t.saved = map[string]int{}
			}
			t.saved[t.rules.names[n-1]] = saved
		}
	}
}

// ruleNumber is a rule's name in two bytes. Zero is no rule.
type ruleNumber uint16

type ruleNames struct {
	names   []string
	numbers map[string]ruleNumber
}

func (r *ruleNames) number(name string) ruleNumber {
	n, known := r.numbers[name]
	if known || name == "" || len(r.names) == math.MaxUint16 {
		return n
	}
	if r.numbers == nil {
		r.numbers = map[string]ruleNumber{}
	}
	r.names = append(r.names, strings.Clone(name))
	n = ruleNumber(len(r.names))
	r.numbers[r.names[n-1]] = n
	return n
}

// census adds up the groups, once a tick.
type census struct {
	saved       []int // by ruleNumber
	unmergeable map[string]int
	warnings    map[string][]string
}

func (c *census) add(m *Merger, g *group) {
	if g.lane == nil || g.heir || m.isOutnumbered(g) {
		return
	}
	if missing := len(m.tally.rules.names) + 1 - len(c.saved); missing > 0 {
		c.saved = append(c.saved, make([]int, missing)...)
	}
	for _, col := range g.columns {
		// One source of each output is not saved: an untouched one, or else the first.
		var kept ruleNumber
		sources := 0
		for n := range col.cells {
			if r := &g.rows[n]; col.cells[n].is(cellTaken) && !m.rowExpired(r) {
				if c.saved[r.rule]++; sources == 0 || r.rule == 0 {
					kept = r.rule
				}
				sources++
			}
		}
		if sources > 0 && !col.unmergeable {
			c.saved[kept]--
		} else if sources > 0 {
			if c.unmergeable == nil {
				c.unmergeable = map[string]int{}
			}
			c.unmergeable[col.labels.metric()]++
		}
		c.warn(col, col.unmergeable, quantileWarning)
		c.warn(col, g.mixed&mixedBuckets != 0, bucketsWarning)
		c.warn(col, g.mixed&mixedKinds != 0, kindsWarning)
	}
}

// isOutnumbered picks one replica to count for all: the one with the most sources.
func (m *Merger) isOutnumbered(g *group) bool {
	if g.replica == 0 {
		return false
	}
	older := true
	for sibling := range m.groups.siblings(g.family) {
		older = older && sibling != g
		if sibling.isReplicaOf(g) && (len(sibling.rows) > len(g.rows) || len(sibling.rows) == len(g.rows) && older) {
			return true
		}
	}
	return false
}

func (c *census) warn(col *column, applies bool, warning string) {
	if !applies || len(c.warnings) >= maxWarned {
		return
	}
	if c.warnings == nil {
		c.warnings = map[string][]string{}
	}
	if metric := col.labels.metric(); !slices.Contains(c.warnings[metric], warning) {
		c.warnings[metric] = append(c.warnings[metric], warning)
	}
}
