package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// tableKind names a table in stored records. Tables of kind 0 are not stored.
type tableKind uint8

const (
	outputsTable tableKind = iota + 1
	familiesTable
	replicasTable
	birthsTable
	sourcesTable
	mixedTable
	inheritedTable
)

// table is a set of ids that expire. An entry with [idtable.Unsettled] makes
// the next sample of its series a miss.
type table struct {
	idtable.Expiring
	kind tableKind
}

func (e *env) newTable(kind tableKind) table {
	return table{idtable.Expiring{Account: e.Series, Lifetime: idtable.Lifetime}, kind}
}

func (e *env) newCache(kind tableKind) table {
	return table{idtable.Expiring{Account: e.Cache, Lifetime: idtable.ShortLifetime}, kind}
}

// stamp sets id in a table whose payloads are plain numbers, and journals that.
func (e *env) stamp(t *table, id uint64, payload uint32) {
	if entry := idtable.NewEntry(payload, e.slice); t.Put(id, entry) != entry {
		e.journal.put(t.kind, id, entry)
	}
}

// index knows the class of each series.
type index struct {
	*env
	classes classes

	outputs  table // forwarded series, by the id under which they leave
	sources  table // series that go through the aggregator, by the id under which they arrive
	refusals table // a bounded cache of series that were dropped or refused
	// returning estimates the dropped or refused series that have come more than once, in this slice and in the last.
	returning [2]int
	// alike leads from the labels that limits read to the class of the last new series with those.
	alike idtable.Table
	// added counts the outputs and sources that have ever been put in.
	added    uint64
	replicas table // values of the replica labels

	// firstSources has, for each series that all dry runs together would make, the forwarded one that holds its places.
	firstSources table
	// refusalsTried counts the refused series of this slice that they would change.
	refusalsTried int

	// inherited has the series that flowed before a guard joined the cluster, by their ids under formerHashers.
	inherited     table
	formerHashers []series.Hasher
	// unsent has the changes whose requests the sender has yet to send again.
	unsent map[series.ID]unsentChange
}

func newIndex(e *env) index {
	x := index{
		env: e, classes: newClasses(e), outputs: e.newTable(outputsTable), sources: e.newTable(sourcesTable), refusals: e.newCache(0),
		replicas: e.newTable(replicasTable), inherited: e.newTable(inheritedTable), unsent: map[series.ID]unsentChange{},
	}
	x.sources.IDs.Dense, x.firstSources.Account, x.firstSources.Lifetime = true, e.Cache, idtable.Lifetime
	return x
}

func (x *index) classOf(t *table, id series.ID) Class { return x.classes.of(t.Get(uint64(id))) }

// place sets an entry of a table of classes, and moves the series' places to its class.
func (x *index) place(t *table, id uint64, e idtable.Entry) (old idtable.Entry) {
	if old = t.Put(id, e); old.Payload() != e.Payload() {
		x.classes.count(e, 1)
		x.classes.count(old, -1)
	}
	x.added += bit(old == 0 && t != &x.refusals, 1)
	return old
}

// assign stamps a series, gives it a class, and journals that.
func (x *index) assign(t *table, id series.ID, slot uint32, mark idtable.Entry) (old idtable.Entry) {
	if t == &x.sources {
		// A source that is merged costs the aggregator far more than a dense table saves, and floods are of that kind.
		t.IDs.Dense = !x.classes.bySlot[slot].Shared
	}
	e := idtable.NewEntry(slot, x.slice)
	switch old = x.place(t, uint64(id), e|mark); {
	case old&^idtable.Unsettled == e || t.kind == 0:
	case old.Payload() == slot && old.Age(x.slice) == 1 && !x.clustered:
		x.journal.renew(t.kind, uint64(id)) // the disk has its class, while another guard may have missed it
	default:
		x.journal.putClass(t.kind, uint64(id), e, &x.classes)
	}
	return old
}

// remove takes a series out of a table of classes, and journals that.
func (x *index) remove(t *table, id series.ID) (old idtable.Entry) {
	if old = t.Delete(uint64(id)); old != 0 {
		x.classes.count(old, -1)
		x.journal.delete(t.kind, uint64(id))
	}
	return old
}

// forgetRefusal takes a series that is now admitted out of what a rule has saved.
func (x *index) forgetRefusal(id, output series.ID) {
	if c := x.classes.of(x.remove(&x.refusals, id)); c.exists() {
		for _, e := range c.effects {
			e.CountAdmitted(output)
		}
	}
}

func (x *index) expire(shard int) {
	for _, t := range [...]*table{&x.outputs, &x.sources, &x.refusals} {
		t.Expire(shard, x.slice, func(e idtable.Entry) { x.classes.count(e, -1) })
	}
	x.replicas.Expire(shard, x.slice, nil)
	x.firstSources.Expire(shard, x.slice, nil)
	x.inherited.Expire(shard, x.slice, nil)
}

// collect runs once a slice, after expire.
func (x *index) collect() {
	x.Cache.Give(x.alike.Len() * idtable.BytesPerEntry)
	x.alike = idtable.Table{} // slots are about to be used again
	x.classes.collect()
	x.returning, x.refusalsTried = [2]int{0, x.returning[0]}, 0
	if x.inherited.Len() == 0 {
		x.formerHashers = nil
	}
	for id, u := range x.unsent {
		if x.slice-u.slice >= idtable.ShortLifetime {
			x.takeUnsent(id)
		}
	}
}
