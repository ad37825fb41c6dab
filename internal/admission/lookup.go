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

	labels      series.Labels
	ids         []uint64
	places      []int32
	values      []uint32
	added       []addition
	raised      []*barrier
	lookedAhead bool
	hasRefusals bool
	// mayAdmit is false while a new place in a budget must wait.
	mayAdmit bool
}

// Miss is an entry that needs more than a look-up.
type Miss struct {
	Entry int
	ID    series.ID
	// Labels borrow from the request.
	Labels series.Labels
	// Counted is set by Decide if the counts of offered series needn't see it: they
	// have in this slice, or it is no live series.
	Counted bool

	kind missKind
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
	clear(b.Misses)
	clear(b.labels)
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
		b.ids, b.places = append(b.ids, uint64(req.Entries[i].ID)), append(b.places, int32(i))
	}

	l.mu.RLock()
	l.findLocked(b, &l.sources, Route, l.generation)
	l.findLocked(b, &l.outputs, Forward, l.generation)
	l.findLocked(b, &l.refusals, Drop, l.refusalEpoch)
	l.mu.RUnlock()

	for _, place := range b.places {
		b.addMiss(int(place&^placeKnown), place&placeKnown != 0)
	}
}

// placeKnown marks the place of an entry whose series is flowing, though it needs Decide.
const placeKnown = 1 << 30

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
	)
	for i, place := range previous {
		if e := entry(b.values[i]); e != last {
			last, class = e, l.classes.of(e)
			settled = e.isCurrent(l.slice) && class.Action == action && class.validFor == validFor &&
				(action == Drop || class.metric.reserving == 0 && class.metric.mixedUntil <= l.slice)
			b.hasRefusals = b.hasRefusals || settled && action == Drop && !class.AllHidden
		}
		if settled {
			place &^= placeKnown
			b.Classes[place] = class
			if class.barrier != nil {
				l.raise(b, class.barrier, b.Request.Timestamp(int(place)))
			}
			continue
		}
		if last != 0 && action != Drop {
			place |= placeKnown
		}
		b.ids[left], b.places[left] = b.ids[i], place
		left++
	}
	b.ids, b.places = b.ids[:left], b.places[:left]
}

func (b *Batch) addMiss(i int, isKnown bool) {
	start := len(b.labels)
	var err error
	if b.labels, err = b.Request.Labels(b.labels, i); err != nil {
		b.Classes[i] = discarded
		if b.Invalid = append(b.Invalid, i); b.FirstInvalid == nil {
			b.FirstInvalid = err
		}
		return
	}
	e, kind := &b.Request.Entries[i], unknown
	if isKnown {
		kind = known
	} else if !b.hasLiveSample(i) {
		kind = fleeting
	}
	b.Misses = append(b.Misses, Miss{Entry: i, ID: e.ID, Labels: slices.Clip(b.labels[start:]), kind: kind})
}

func (b *Batch) hasLiveSample(i int) bool {
	e := &b.Request.Entries[i]
	return e.Samples+e.Histograms > 0 && !b.Request.OnlyStale(i)
}
