package admission

import (
	"slices"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// Batch is one request on its way through a ledger. It can be used again.
type Batch struct {
	Request *remotewrite.Request
	// Classes has the class of each entry: after LookUp nil for a miss, after Decide for none.
	Classes []*Class
	// Misses are the entries that LookUp left for Decide.
	Misses []Miss
	// Invalid lists the entries that are no valid series, and FirstInvalid says why the first is not.
	Invalid      []int
	FirstInvalid error
	// Urgent is set by Decide in a shared ledger, if it journalled something that
	// the other guards must know for the rest of this scrape.
	Urgent bool

	labels series.Labels // of the miss that is being decided
	ids    []uint64
	places []place
	values []uint32
	added  []addition
	raised []*barrier
	// outputsAdded is the ledger's count at the time of LookUp.
	outputsAdded uint64
	lookedAhead  bool
	hasRefusals  bool
	// mayAdmit is false while a new place in a budget must wait.
	mayAdmit bool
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

// Labels appends the labels of a miss, which borrow from the request.
func (b *Batch) Labels(dst series.Labels, m *Miss) series.Labels {
	// A series that is invalid is no miss.
	dst, _ = b.Request.Labels(dst, m.Entry)
	return dst
}

// missKind orders the work of Decide.
type missKind uint8

const (
	// Series that have a place are charged before new ones ask for one.
	known missKind = iota
	unknown
	// An entry with no live sample takes no place. It follows the verdict on its
	// series, which may come later in the request.
	fleeting
)

// addition is an entry that a batch added or changed, and that Withdraw can take back.
type addition struct {
	table *table
	id    uint64
	// was is the class that the entry had, if any.
	was *Class
}

// Clear lets go of the request and of all that borrows from it.
func (b *Batch) Clear() {
	clear(b.Classes)
	clear(b.labels[:cap(b.labels)])
	clear(b.added)
	*b = Batch{
		Classes: b.Classes[:0], Misses: b.Misses[:0], labels: b.labels[:0],
		ids: b.ids[:0], places: b.places[:0], values: b.values[:0], added: b.added[:0],
	}
}

// LookUp finds the class of every entry of req that was decided in this slice,
// under the present rules. It leaves the others in b.Misses. b must be clear.
func (l *Ledger) LookUp(b *Batch, req *remotewrite.Request) {
	l.capReplicas(req.Entries)
	l.lookUp(b, req)
}

func (l *Ledger) lookUp(b *Batch, req *remotewrite.Request) {
	n := len(req.Entries)
	b.Request = req
	b.Classes = slices.Grow(b.Classes, n)[:n]
	b.values = slices.Grow(b.values, n)[:n]
	for i := range req.Entries {
		b.ids, b.places = append(b.ids, uint64(req.Entries[i].ID)), append(b.places, place(i))
	}

	l.mu.RLock()
	b.outputsAdded = l.outputs.added
	l.findLocked(b, &l.sources, Route, l.generation)
	l.findLocked(b, &l.outputs, Forward, l.generation)
	l.findLocked(b, &l.refusals, Drop, l.refusalEpoch)
	l.mu.RUnlock()

	for _, place := range b.places {
		b.addMiss(place)
	}
}

// place is the position of an entry, with marks for what LookUp has found of it.
type place uint32

const (
	// placeKnown marks a series that is flowing, though it needs Decide.
	placeKnown place = 1 << (30 + iota)
	placeRefused
)

func (p place) entry() int { return int(p &^ (placeKnown | placeRefused)) }

// findLocked looks for b.ids in one table, and keeps only those that it doesn't settle.
func (l *Ledger) findLocked(b *Batch, t *table, action Action, validFor uint32) {
	if t.ids.Len() == 0 {
		return
	}
	t.ids.GetAll(b.ids, b.values)
	var (
		left     int
		last     entry
		class    *Class
		settled  bool
		previous = b.places
		mark     = placeKnown
	)
	if action == Drop {
		mark = placeRefused
	}
	for i, place := range previous {
		if e := entry(b.values[i]); e != last {
			last, class = e, l.classes.of(e)
			settled = e.isCurrent(l.slice) && class.Action == action && class.validFor == validFor &&
				(action == Drop || class.metric.reserving == 0 && class.metric.mixedUntil <= l.slice)
			b.hasRefusals = b.hasRefusals || settled && action == Drop && !class.AllHidden
		}
		if settled {
			b.Classes[place.entry()] = class
			if class.barrier != nil {
				l.raise(b, class.barrier, b.Request.Timestamp(place.entry()))
			}
			continue
		}
		if last != 0 {
			place |= mark
		}
		b.ids[left], b.places[left] = b.ids[i], place
		left++
	}
	b.ids, b.places = b.ids[:left], b.places[:left]
}

func (b *Batch) addMiss(p place) {
	i := p.entry()
	if err := b.Request.Check(i); err != nil {
		b.Classes[i] = discarded
		if b.Invalid = append(b.Invalid, i); b.FirstInvalid == nil {
			b.FirstInvalid = err
		}
		return
	}
	kind := unknown
	if p&placeKnown != 0 {
		kind = known
	} else if !b.hasLiveSample(i) {
		kind = fleeting
	}
	b.Misses = append(b.Misses, Miss{Entry: i, ID: b.Request.Entries[i].ID, kind: kind, wasRefused: p&placeRefused != 0})
}

func (b *Batch) hasLiveSample(i int) bool {
	e := &b.Request.Entries[i]
	return e.Samples+e.Histograms > 0 && !b.Request.OnlyStale(i)
}
