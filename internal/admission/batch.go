package admission

import (
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// Batch is one request on its way through a controller: LookUp, Decide, and then
// Commit, Retry or Withdraw. It can be used again after Clear.
type Batch struct {
	series.Batch
	// Classes has the class of each entry: after LookUp the zero Class for a miss, after Decide for none.
	Classes []Class
	// Misses are the entries that LookUp left for Decide.
	Misses []Miss
	// Changes lists the series that are no longer forwarded under the labels that they had.
	Changes []Change
	// Invalid lists the entries that are no valid series, and FirstInvalid says why the first is not.
	Invalid      []int
	FirstInvalid error
	// Whole, if set before Decide, says that the entries are all the parts of one histogram
	// or summary, which then needs no reservation. A scrape body shows that, and a request doesn't.
	Whole bool
	// Patience, if set before Decide, is how long it may wait for other requests to show the size of a new histogram.
	Patience time.Duration
	// Urgent is set by Decide if it journalled something that other guards must know for the rest of this scrape.
	Urgent bool

	// The entries that LookUp has yet to find.
	ids       []uint64
	positions []position
	entries   []uint32

	hasKind [notLive + 1]bool

	undo   []undo
	raised []*barrier
	// partsLeft has the parts that have yet to get a place, by limit and family. It is nil unless the batch is Whole, or a dry run asks.
	partsLeft   map[uint64]int
	hasRefusals bool
	// inDoubt is true if a miss waits for the size of a histogram.
	inDoubt       bool
	waitsUntil    time.Time
	addedAtLookUp uint64
	// offer is the miss that is being decided.
	offer *offer
	ahead *lookahead
}

// Miss is an entry that needs more than a look-up.
type Miss struct {
	Entry int
	ID    series.ID
	// Counted is set by Decide if the counts of offered series needn't see it: they
	// have in this slice, or it is no live series.
	Counted bool

	kind missKind
	// wasRefused is true if the cache of refusals has a verdict on it that is out of date.
	wasRefused bool
}

// IsNew reports whether LookUp found no trace of the series.
func (m *Miss) IsNew() bool { return m.kind == newSeries && !m.wasRefused }

// missKind orders the work of Decide.
type missKind uint8

const (
	// Series that have a place are charged before new ones ask for one.
	knownSeries missKind = iota
	newSeries
	// An entry with no live sample takes no place. It follows the verdict on its
	// series, which may come later in the request.
	notLive
)

// Change says that the rules have moved a series away from the labels under which it was forwarded.
type Change struct {
	Entry int
	// Former is the edit that led to those labels, or nil if they were its own. FormerID is their id.
	Former   *series.Edit
	FormerID series.ID
	// WasMerged is true if other series had those labels too, and may still have.
	WasMerged bool

	// source is the decision that Former comes from.
	source *Decision
}

// undo is a change that Withdraw can take back.
type undo struct {
	table *table
	id    series.ID
	// The entry that id had, if any, with its class.
	entry idtable.Entry
	class Class
	// borrowed is true if the new entry took over the place of an ended target's series.
	borrowed bool
}

// Clear lets go of the request and of all that borrows from it.
func (b *Batch) Clear() {
	clear(b.Classes)
	clear(b.Changes)
	clear(b.undo)
	if len(b.Misses) > 0 {
		b.offer.clear()
	}
	*b = Batch{
		Classes: b.Classes[:0], Misses: b.Misses[:0], Changes: b.Changes[:0], undo: b.undo[:0],
		ids: b.ids[:0], positions: b.positions[:0], entries: b.entries[:0], offer: b.offer, ahead: b.ahead,
	}
}

// position is the index of an entry, with marks for what LookUp has found of it.
type position uint32

const (
	// markKnown is for a series that has an entry, though it needs Decide.
	markKnown position = 1 << (30 + iota)
	markRefused
)

func (p position) entry() int { return int(p &^ (markKnown | markRefused)) }

// LookUp finds the class of every entry that was decided in this slice, under the
// present rules. It leaves the others in b.Misses. b must be clear.
func (c *Controller) LookUp(b *Batch, offered series.Batch) {
	c.capReplicas(offered.Entries)
	c.lookUp(b, offered)
}

func (c *Controller) lookUp(b *Batch, offered series.Batch) {
	n := len(offered.Entries)
	b.Batch, b.Classes = offered, slices.Grow(b.Classes, n)[:n]
	b.ids, b.positions, b.entries = slices.Grow(b.ids, n)[:n], slices.Grow(b.positions, n)[:n], slices.Grow(b.entries, n)[:n]
	hasStale := false
	for i := range offered.Entries {
		e := &offered.Entries[i]
		b.ids[i], b.positions[i], hasStale = uint64(e.ID), position(i), hasStale || e.Stale
	}

	c.mu.RLock()
	// Rarely, more than the stamp decides whether a flowing series needs Decide.
	checkEach := hasStale || c.env.slice < c.groups.all.metric.recheckUntil
	b.addedAtLookUp = c.index.added
	x := &c.index
	mostlyDropped := x.refusals.Len() > x.sources.Len()+x.outputs.Len()
	if mostlyDropped {
		c.findRefusals(b)
	}
	c.find(b, &x.sources, Merge, checkEach)
	if c.find(b, &x.outputs, Forward, checkEach); !mostlyDropped {
		c.findRefusals(b)
	}
	c.mu.RUnlock()

	b.Misses = slices.Grow(b.Misses, len(b.positions))[:len(b.positions)]
	for i, p := range b.positions {
		m := &b.Misses[i]
		m.Entry, m.ID, m.Counted, m.kind, m.wasRefused = p.entry(), series.ID(b.ids[i]), false, newSeries, p&markRefused != 0
		if p&markKnown != 0 {
			m.kind = knownSeries
		} else if !b.hasLiveSample(m.Entry) {
			m.kind = notLive
		}
		b.hasKind[m.kind] = true
	}
}

// findRefusals asks the cache about a sample first. If that finds none, the series are those of an explosion, and never came before.
func (c *Controller) findRefusals(b *Batch) {
	const enough = 16
	var sample [2 * enough]uint64
	var entries [len(sample)]uint32
	count := 0
	for i := 0; i < len(b.ids) && count < len(sample); i++ {
		sample[count] = b.ids[i]
		count += int(bit(b.ids[i]%sampleEvery == 0, 1))
	}
	c.index.refusals.IDs.GetAll(sample[:count], entries[:])
	if count < enough || entries != [len(sample)]uint32{} {
		c.find(b, &c.index.refusals, Drop, false)
	}
}

// find looks for b.ids in one table, and keeps only those that it doesn't settle.
func (c *Controller) find(b *Batch, t *table, action Action, checkEach bool) {
	if t.Len() == 0 {
		return
	}
	t.IDs.GetAll(b.ids, b.entries)
	var (
		left    int
		last    idtable.Entry
		class   Class
		settled bool
		mark    = markKnown
		slice   = c.env.slice
	)
	if action == Drop {
		mark = markRefused
	}
	for i, p := range b.positions {
		if e := idtable.Entry(b.entries[i]); e != last {
			last, class = e, c.index.classes.of(e)
			settled = e.IsCurrent(slice) && class.Action == action && c.rules.holds(class.Decision)
			b.hasRefusals = b.hasRefusals || settled && class.Refused
		}
		if settled && (!checkEach || !b.Entries[p.entry()].Stale && (action == Merge || slice >= class.group.metric.recheckUntil)) {
			b.Classes[p.entry()] = class
			if action == Drop && class.barrier != nil {
				b.raise(class.barrier, b.Timestamp(p.entry()))
			}
			continue
		}
		if last != 0 {
			p |= mark
		}
		b.ids[left], b.positions[left] = b.ids[i], p
		left++
	}
	b.ids, b.positions = b.ids[:left], b.positions[:left]
}

// holds reports whether nothing has happened that could change a decision.
func (r *ruleSet) holds(d *Decision) bool {
	return d.epoch == r.epoch && (d.budget == nil || d.budget.version == d.version)
}

// raise needs only the read lock. Decide tells the other guards.
func (b *Batch) raise(barrier *barrier, timestamp int64) {
	if barrier.raise(timestamp) && !slices.Contains(b.raised[max(0, len(b.raised)-4):], barrier) {
		b.raised = append(b.raised, barrier)
	}
}

func (b *Batch) hasLiveSample(i int) bool {
	e := &b.Entries[i]
	return e.Samples+e.Histograms > 0 && (!e.Stale || !b.OnlyStale(i))
}

// MaxReplicas is how many values of the replica labels a tenant may use in a window.
const MaxReplicas = 128

// capReplicas makes a replica label an ordinary part of a series' identity once
// there are too many values of it. Otherwise it would be a way around every limit.
func (c *Controller) capReplicas(entries []series.Entry) {
	var last uint64
	isReplica := true
	for i := range entries {
		e := &entries[i]
		if e.Replica == 0 {
			continue
		}
		if e.Replica != last {
			last, isReplica = e.Replica, c.admitReplica(e.Replica)
		}
		if !isReplica {
			e.ID += series.ID(e.Replica)
		}
	}
}

func (c *Controller) admitReplica(replica uint64) bool {
	c.mu.RLock()
	e := c.index.replicas.Get(replica)
	current, full := e.IsCurrent(c.env.slice), c.index.replicas.Len() >= MaxReplicas
	c.mu.RUnlock()
	if current || e == 0 && full {
		return current
	}
	c.change(func() { c.env.stamp(&c.index.replicas, replica, 1) })
	c.records.flush()
	return true
}

// Commit counts b's samples for their metrics, teams and rules, once the sender won't send them again.
func (c *Controller) Commit(b *Batch) {
	c.groups.counting.Lock()
	defer c.groups.counting.Unlock()
	// What rules count is shared between cores, so it is added once for a run of series with the same decision.
	last, run, total := untracked.Decision, uint64(0), uint64(0)
	for i, class := range b.Classes {
		if class.Decision == Relayed.Decision {
			continue
		}
		samples := uint64(b.Entries[i].Samples + b.Entries[i].Histograms)
		if total += samples; class.group != unlisted {
			class.group.samples += samples
		}
		if len(class.effects) == 0 {
			continue
		}
		if class.Decision != last {
			last.countSamples(run)
			last, run = class.Decision, 0
		}
		run += samples
	}
	last.countSamples(run)
	c.groups.all.samples += total
}

// Retry is for a request that the sender will send again. Its places stay, and its changes are listed again.
func (c *Controller) Retry(b *Batch) {
	if len(b.Changes) > 0 {
		c.change(func() {
			for _, change := range b.Changes {
				c.index.keepUnsent(b.Entries[change.Entry].ID, change)
			}
		})
		c.records.flush()
	}
}

// Withdraw takes back what Decide did with b's series, when the upstream turns out not to know the sender.
func (c *Controller) Withdraw(b *Batch) {
	x := &c.index
	c.change(func() {
		for _, u := range slices.Backward(b.undo) {
			switch {
			case u.table == &c.histograms.families:
				c.histograms.end(uint64(u.id))
			case u.entry == 0:
				if class := x.classes.of(x.remove(u.table, u.id)); u.borrowed && class.exists() {
					for _, ch := range class.group.charges {
						c.env.repay(ch.budget, 1)
					}
				}
			case x.classes.of(u.entry) == u.class:
				x.assign(u.table, u.id, u.entry.Payload(), idtable.Unsettled)
			}
		}
	})
	c.records.flush()
}
