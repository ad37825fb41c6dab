package merge

import (
	"maps"
	"math"
	"strings"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/window"
)

// outputTicks is how long an output is remembered after its last group: a day, with the default window.
const outputTicks = 72 * window.TicksPerWindow

// index holds the groups and the outputs, and pays for them.
type index struct {
	memory *memory.Account
	// byKey lacks the groups that are loaded, and list may have some that are gone.
	byKey   map[uint64]*group
	list    []*group
	outputs map[uint64]*output
	// waiting has the groups in which scrapes wait, or whose sources may be leaving.
	waiting []waitingGroup
}

type waitingGroup struct {
	*group
	due instant
}

const outputBytes = 24 + mapEntryBytes

func (k groupKey) hash() uint64 { return uint64(k.output) + k.replica + k.credentials }

func (x *index) find(key groupKey) *group {
	if len(x.byKey) == 0 {
		return nil
	}
	return x.byKey[key.hash()]
}

func (x *index) ensureOutput(key uint64, c *clock) *output {
	o := x.outputs[key]
	if o == nil {
		o = &output{floor: never, idleSince: c.ticks}
		x.outputs[key] = o
		x.memory.Force(outputBytes)
	}
	return o
}

// add makes a group. If the output was merged before, the group begins after all that the storage may have.
func (x *index) add(key groupKey, family *metric, flags groupFlags, c *clock) *group {
	o := x.ensureOutput(key.output.Mixed(), c)
	g := &group{
		key: key, output: o, sibling: o.groups, family: family, flags: flags,
		cursor: o.floor, floor: o.floor, bornAt: c.wall, oldUntil: never, movedAt: never, born: c.now, heard: c.now, emitted: c.now,
	}
	o.groups, x.list = g, append(x.list, g)
	if !g.is(groupLoaded) {
		x.byKey[key.hash()] = g
	}
	x.recharge(g)
	return g
}

// adopt gives a sender the loaded group that is surely its own, if there is one.
func (x *index) adopt(o *output, key groupKey, member uint64, family *metric, c *clock) (adopted *group) {
	for g := range o.all() {
		if g.is(groupLoaded) && g.key.replica == key.replica && (key.credentials == 0 && g.number == 0 || g.rows.find(member) != nil) {
			if adopted != nil {
				return nil
			}
			adopted = g
		}
	}
	if g := adopted; g != nil {
		g.family.bytes -= int(g.bytes)
		g.key, g.family, g.flags, g.heard = key, family, g.flags&^groupLoaded, c.now
		g.family.bytes += int(g.bytes)
		x.byKey[key.hash()] = g
	}
	return adopted
}

func (x *index) remove(g *group, c *clock) {
	link := &g.output.groups
	for *link != g {
		link = &(*link).sibling
	}
	*link, g.output.idleSince = g.sibling, c.ticks
	if g.output.merged {
		if g.output.floor = max(g.output.floor, g.cursor); g.output.groups == nil {
			g.output.slowest = 0 // else a sibling may go on with its sources, and must wait for the slowest
		}
	} else if g.output.groups == nil {
		delete(x.outputs, g.key.output.Mixed())
		x.memory.Give(outputBytes)
	}
	if !g.is(groupLoaded) {
		delete(x.byKey, g.key.hash())
	}
	g.family.bytes -= int(g.bytes)
	x.memory.Give(int(g.bytes))
	*g = group{flags: groupGone}
}

func (x *index) recharge(g *group) {
	if size := int32(min(g.size(), math.MaxInt32)); size != g.bytes {
		g.family.bytes += int(size - g.bytes)
		x.memory.Force(int(size - g.bytes))
		g.bytes = size
	}
}

// recheckAt is when to look at a group again, though nothing has come for it.
func recheckAt(g *group, c *clock) instant {
	switch {
	case g.interval == 0 && len(g.rows.list) > fewRows && g.movedAt == never:
		return c.after(g.width(c)) // sources that come only once make it wait for several of these anyway
	case !g.is(groupStarted):
		return c.after(min(g.width(c)/4, sendDeadline/4))
	}
	return c.after(g.width(c) / 4)
}

func (x *index) wait(g *group, c *clock) {
	if !g.is(groupWaiting) && g.hasWork() {
		g.flags |= groupWaiting
		x.waiting = append(x.waiting, waitingGroup{g, recheckAt(g, c)})
	}
}

// expireOutputs forgets sooner when memory is short, or groups that come and go would fill it.
func (x *index) expireOutputs(c *clock) {
	keep, had := uint32(outputTicks), len(x.outputs)
	if !x.memory.HasRoomFor(had*outputBytes, 0) {
		keep = 2 * window.TicksPerWindow
	}
	maps.DeleteFunc(x.outputs, func(_ uint64, o *output) bool { return o.groups == nil && c.ticks-o.idleSince > keep })
	x.memory.Give((had - len(x.outputs)) * outputBytes)
}

// metric is what the groups of one metric name, or of one family, have in common.
type metric struct {
	// rule is that of its first source.
	name, rule  string
	evidence    metrictype.Evidence
	firstValues firstValues
	// behaviour is what the table of types was last told.
	behaviour metrictype.Behaviour
	// watched is true once a group has waited to see what its values do.
	watched bool
	// bytes is what its groups hold, and passthroughBytes what its new passthrough series took in this window and the last.
	bytes            int
	passthroughBytes [2]int
	// droppedAt is the tick at which a new source last found no memory, if dropped is not 0.
	dropped   uint64
	droppedAt uint32
	usedAt    uint32
	// lateDeltasUntil is the tick until which the report tells of a delta that came too late.
	lateDeltasUntil uint32
}

const metricBytes = 240 + mapEntryBytes

// metrics decides which metric goes without when memory is short: the one that holds most.
type metrics struct {
	memory *memory.Account
	byName map[string]*metric
	// unlisted stands for loaded groups, and for the names that there is no room for.
	unlisted metric
	// claims is what the names under each rule would hold with a group each. In a flood each is small, so they claim together.
	claims map[string]int
}

func (m *metric) claim() int { return metricBytes + len(m.name) + newGroupBytes }

func (t *metrics) get(name, rule string, c *clock) *metric {
	m := t.byName[name]
	if m == nil {
		if held := t.claims[rule]; !t.memory.HasRoomFor(held, metricBytes+len(name)) {
			t.unlisted.passthroughBytes[0] = max(t.unlisted.passthroughBytes[0], held)
			return &t.unlisted
		}
		m = &metric{name: strings.Clone(name), rule: rule}
		t.byName[m.name] = m
		t.claims[rule] += m.claim()
		t.memory.Force(metricBytes + len(name))
	}
	m.usedAt = c.ticks
	return m
}

// hasRoom reports whether a metric may have n bytes for a new source, and notes it if not.
func (t *metrics) hasRoom(m *metric, n int, c *clock) bool {
	if t.memory.HasRoomFor(m.bytes+m.passthroughBytes[0]+m.passthroughBytes[1], n) {
		return true
	}
	m.dropped, m.droppedAt = m.dropped+1, c.ticks
	return false
}

// expire runs once a slice. A metric that a column has was used at the last tick.
func (t *metrics) expire(c *clock, newWindow bool) {
	for name, m := range t.byName {
		if newWindow {
			m.passthroughBytes = [2]int{0, m.passthroughBytes[0]}
		}
		if m.bytes == 0 && c.ticks-m.usedAt > 2*window.TicksPerWindow {
			delete(t.byName, name)
			if t.claims[m.rule] -= m.claim(); t.claims[m.rule] == 0 {
				delete(t.claims, m.rule)
			}
			t.memory.Give(metricBytes + len(name))
		}
	}
	t.unlisted.passthroughBytes = [2]int{}
}

// ruleNumber is a rule's name in two bytes. Zero is no rule.
type ruleNumber uint16

// ruleTable numbers the rules that have had a source.
type ruleTable struct {
	list    []ruleEntry
	numbers map[string]ruleNumber
}

type ruleEntry struct {
	name string
	// held counts the groups that are held under it, and hasMerged says that one has had a second source.
	held      int
	hasMerged bool
}

func (t *ruleTable) number(name string) ruleNumber {
	n, known := t.numbers[name]
	if !known && len(t.list) < math.MaxUint16 {
		n = ruleNumber(len(t.list))
		t.list = append(t.list, ruleEntry{name: strings.Clone(name)})
		t.numbers[t.list[n].name] = n
	}
	return n
}
