package merge

import (
	"maps"

	"github.com/cardguard/cardguard/series"
)

// formerTicks is how long a merged counter is remembered after its last source: a day, with the default window.
const formerTicks = 72 * windowTicks

// past is what must be known about the storage after a group has expired, or the guard has crashed.
type past struct {
	// former holds the tick at which each output was last known to be merged. Its next source
	// starts a group from zero, since the storage would take its own value for a rise.
	former map[uint64]uint32
	// floors holds for each replica the newest timestamp that such an output may have.
	floors map[uint64]floor
	// generation counts the records that the journal has had, and loaded is the highest that was loaded.
	// Saved totals hold only as long as nothing was sent after them.
	generation, loaded uint64

	// unwritten lists the new groups that the journal lacks, and sending says that it lacks the floors.
	unwritten []uint64
	sending   bool
	// restored says that saved totals are still the latest, which the next request must undo.
	restored bool
}

// aheadSalt gives a replica a second floor, for timestamps far in the future. In the
// first, one target with a wrong clock would silence every merged series after a crash.
const aheadSalt = 0xbb67ae8584caa73b

type floor struct {
	timestamp int64
	raised    uint32
}

// formerKey leaves out the replica, since a storage that keeps only one has the same series for all.
func formerKey(family series.ID) uint64 { return family.Mixed() }

func (p *past) wasMerged(family series.ID) bool {
	_, was := p.former[formerKey(family)]
	return was
}

func (p *past) remember(key uint64, tick uint32, memory *purse) {
	if p.former == nil {
		p.former = map[uint64]uint32{}
	}
	if _, known := p.former[key]; !known {
		memory.add(mapEntryBytes)
	}
	p.former[key] = tick
}

// expire forgets sooner when memory is short, or groups that come and go would fill it.
func (p *past) expire(tick uint32, memory *purse) {
	keep, had := uint32(formerTicks), len(p.former)
	if !memory.hasRoom(had * mapEntryBytes) {
		keep = 2 * windowTicks
	}
	maps.DeleteFunc(p.former, func(_ uint64, last uint32) bool { return tick-last > keep })
	memory.add((len(p.former) - had) * mapEntryBytes)
	maps.DeleteFunc(p.floors, func(_ uint64, f floor) bool { return tick-f.raised > formerTicks })
}

func (p *past) floorOf(replica uint64) int64 {
	if f, known := p.floors[replica]; known {
		return f.timestamp
	}
	return never
}

func (p *past) raiseFloor(replica uint64, timestamp int64, tick uint32) {
	if timestamp > p.floorOf(replica) {
		if p.floors == nil {
			p.floors = map[uint64]floor{}
		}
		p.floors[replica] = floor{timestamp, tick}
	}
}
