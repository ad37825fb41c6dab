package merge

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
)

// A record is its kind, its generation, and a body. A word is 8 bytes, little-endian. A count
// is a uvarint, and a text is a count and so many bytes. None holds anything about credentials.
const (
	// A count of floors, each the words replica and timestamp. Then a word for each merged output.
	recordMerged byte = 1 + iota
	// A group with its totals: see appendGroup.
	recordGroup
	// For each lone that has passed, the words output, timestamp, value and member, and a byte of flags.
	recordLones
)

// savedAs identifies the record that a group was loaded from.
type savedAs struct{ generation, hash uint64 }

func beginRecord(kind byte, generation uint64) []byte { return appendWords([]byte{kind}, generation) }

// writeJournal returns once the journal has every group and floor so far.
func (m *Merger) writeJournal() {
	m.journalling.Lock()
	defer m.journalling.Unlock()
	m.mu.Lock()
	p, record := &m.past, []byte(nil)
	if p.sending || len(p.unwritten) > 0 {
		p.generation++
		record = appendWords(m.beginMerged(), p.unwritten...)
	}
	p.unwritten, p.sending = nil, false
	m.mu.Unlock()
	if record != nil && m.journal != nil {
		m.journal(record)
	}
}

// beginMerged starts a record with the floors.
func (m *Merger) beginMerged() []byte {
	floors := map[uint64]int64{}
	for id, f := range m.past.floors {
		floors[id] = f.timestamp
	}
	for id, r := range m.replicas {
		for key, timestamp := range r.written.floors(id) {
			if timestamp > m.past.floorOf(key) {
				floors[key] = timestamp
			}
		}
	}
	record := binary.AppendUvarint(beginRecord(recordMerged, m.past.generation), uint64(len(floors)))
	for _, id := range slices.Sorted(maps.Keys(floors)) {
		record = appendWords(record, id, uint64(floors[id]))
	}
	return record
}

// Save emits records for [Merger.Load]. Only a clean save, after Drain, keeps totals and lone sources.
func (m *Merger) Save(clean bool, emit func(record []byte)) {
	m.mu.Lock()
	generation, head := m.past.generation, m.beginMerged()
	m.past.restored = m.past.restored || clean
	merged := slices.Collect(maps.Keys(m.past.former))
	m.mu.Unlock()

	var records [][]byte
	emitAll := func() {
		for _, record := range records {
			emit(record)
		}
		records = records[:0]
	}
	m.eachGroup(func(g *group) {
		merged = append(merged, formerKey(g.family))
		if clean && g.started && m.isCredible(g) {
			records = append(records, appendGroup(beginRecord(recordGroup, generation), g))
		}
	}, emitAll)
	for keys := range slices.Chunk(merged, recordBytes/8) {
		emit(appendWords(slices.Clip(head), keys...))
	}
	if !clean {
		return
	}
	m.inSteps(func(shard int) bool {
		if m.index.tables == nil {
			return false
		}
		head := beginRecord(recordLones, generation)
		if record := m.appendLones(head, shard); len(record) > len(head) {
			records = append(records, record)
		}
		return shard+1 < idtable.Shards
	}, emitAll)
}

// appendLones writes claims, not sources: a source that comes again finds its claim by its labels.
func (m *Merger) appendLones(record []byte, shard int) []byte {
	for output, r := range m.index.outputs.Shard(shard) {
		l := m.index.lones.at(ref(r).number())
		if !l.is(lonePassed) || l.is(loneSuperseded|lonePrivate) || m.clock.expired(l.seen) {
			continue
		}
		member := l.member
		if l.is(loneIsPart) {
			member |= noFamily
		}
		record = appendWords(record, output, uint64(l.timestamp), math.Float64bits(l.value), member)
		record = append(record, byte(l.flags))
	}
	return record
}

// Load applies a record of Save or Journal. Records may come twice, and in any order.
func (m *Merger) Load(record []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := reader{rest: record}
	kind, generation := r.byte(), r.word()
	if generation > math.MaxInt64 {
		r.fail(errors.New("its generation is out of range"))
	}
	if r.err == nil && kind >= recordMerged && kind <= recordLones && generation > m.past.loaded {
		m.past.loaded, m.past.generation = generation, max(m.past.generation, generation)
		m.voidLones()
	}
	switch kind {
	case recordMerged:
		m.loadMerged(&r)
	case recordGroup:
		m.loadGroup(&r, savedAs{generation, m.hasher.Text(string(record))})
	case recordLones:
		m.loadLones(&r, generation == m.past.loaded)
	default:
		r.fail(errors.New("there is no such kind"))
	}
	if r.err != nil {
		return fmt.Errorf("merge record of kind %d and %d bytes: %w", kind, len(record), r.err)
	}
	return nil
}

func (m *Merger) loadMerged(r *reader) {
	for range r.count(16) {
		if replica, timestamp := r.word(), r.time(); r.err == nil {
			m.past.raiseFloor(replica, timestamp, m.clock.tick)
		}
	}
	for r.more() {
		if output := r.word(); r.err == nil {
			m.past.remember(output, m.clock.tick, &m.memory)
		}
	}
}

func (m *Merger) loadLones(r *reader, latest bool) {
	for r.more() {
		output := r.word()
		l := lone{timestamp: r.time(), value: r.float(), member: r.word(), flags: loneFlags(r.byte())}
		if l.is(loneIsPart) {
			l.member |= noFamily
		}
		if r.err != nil || !latest {
			continue
		}
		m.openIndex()
		if known, _ := m.claimant(output); known == nil {
			m.claim(output, l)
			m.past.restored = true
		}
	}
}

// voidLones forgets the lones that were loaded, because their sources have passed since.
// A merged counter that went on from an older value would look like a reset.
func (m *Merger) voidLones() {
	if !m.past.restored {
		return
	}
	m.past.restored = false
	for c := range m.index.lones.chunks {
		for _, l := range m.index.lones.chunk(c) {
			l.flags |= loneSuperseded
		}
	}
}

// isCredible reports whether a group's totals are the last that the storage was sent.
func (m *Merger) isCredible(g *group) bool {
	return g.lane != nil || g.saved.generation == m.past.loaded
}
