package merge

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// partSalt keeps the family of a classic histogram apart from the native one of the same name.
const partSalt = 0x6a09e667f3bcc909

// scratch holds buffers that are used under the lock. Labels in them borrow from a request.
type scratch struct {
	offered, forwarded, typed series.Labels
	samples                   []series.Sample
	exemplars                 []series.Exemplar
	groups                    []*group
	hidden                    []bool
}

// arrival is what the labels of an unknown source say about it.
type arrival struct {
	*Source
	batch  *Batch
	labels series.Labels // as forwarded
	part   series.Part
	// family names the group: the output, or what the parts of a histogram share.
	offered, output, family series.ID
	// member names the row in the same way, by the labels as offered.
	member               uint64
	replica, credentials uint64
	target               uint32
}

func (a *arrival) isPart() bool    { return a.family != a.output }
func (a *arrival) untouched() bool { return a.Edit == nil || a.Edit.IsEmpty() }

// fingerprint tells two parts of one histogram apart where a rule gives them the same labels.
func (a *arrival) fingerprint() uint32 { return uint32(a.offered) }

func (a *arrival) key(id series.ID) uint64 { return key(id, a.replica, a.credentials) }

// describe fails for an invalid series.
func (m *Merger) describe(b *Batch, i int) (a arrival, ok bool) {
	source := &b.Sources[i]
	offered, err := b.Request.Labels(m.scratch.offered[:0], source.Entry)
	if err != nil {
		return a, false
	}
	entry := &b.Request.Entries[source.Entry]
	m.scratch.offered = offered
	a = arrival{
		Source: source, batch: b, labels: offered, offered: entry.ID, member: uint64(entry.ID),
		replica: entry.Replica, credentials: b.From.Credentials, target: m.targetOf(offered, entry.Replica),
	}
	if !a.untouched() {
		m.scratch.forwarded = source.Edit.Apply(m.scratch.forwarded[:0], offered)
		a.labels = m.scratch.forwarded
	}
	a.part, a.output = series.PartOf(a.labels), m.hasher.ID(a.labels)
	a.family = a.output
	if a.part.Kind != series.NotAPart {
		a.family = m.hasher.FamilyID(a.output, a.labels, a.part) + partSalt
		if part := series.PartOf(offered); part.Kind != series.NotAPart {
			a.member = uint64(m.hasher.FamilyID(entry.ID, offered, part) + partSalt)
		}
	}
	return a, true
}

// resolve finds or makes the record of a source. It returns 0 if there is no memory for one.
func (m *Merger) resolve(b *Batch, i int) ref {
	known := ref(m.index.sources.Get(b.keys[i]))
	if m.isCurrent(known) {
		return known
	}
	a, ok := m.describe(b, i)
	if !ok {
		return 0
	}
	m.novelty.noteTarget(a.target, m.clock.tick)
	if known == 0 {
		if claim := ref(m.index.outputs.Get(a.key(a.output))); claim != 0 && m.index.lones.at(claim.number()).source == b.keys[i] {
			known = claim
		}
	}
	// A source that was flowing is not turned away because its output has changed hands.
	flowing := known != 0 && !m.clock.expired(m.index.seen(known))
	r := m.place(&a, flowing)
	switch {
	case r == 0:
	case r.isLink():
		m.index.links.at(r.number()).source = b.keys[i]
		m.index.sources.Put(b.keys[i], uint32(r))
	case r != known:
		m.index.lones.at(r.number()).source = b.keys[i]
		m.index.sources.Delete(b.keys[i])
	case i > 0 && m.memory.hasRoom(idtable.BytesPerEntry):
		// It is out of order, and may be again. Any source can be the first of a request.
		m.index.sources.Put(b.keys[i], uint32(r))
		m.chargeIndex(idtable.BytesPerEntry)
	}
	return r
}

func (m *Merger) place(a *arrival, flowing bool) ref {
	g := m.groups.find(a)
	if g == nil {
		owner, own, contested := m.claimants(a)
		if !contested && (owner != nil && (!a.Shared || own != 0) || !a.Shared && !m.mustMerge(a)) {
			if own == 0 && (flowing || m.memory.hasRoom(2*loneBytes)) {
				own = m.addLone(a)
			}
			return own
		}
		if !flowing && !m.memory.hasRoom(groupBytes) {
			return 0
		}
		g = m.found(a, owner)
	}
	at, ok := m.join(g, a, flowing)
	if !ok {
		return 0
	}
	m.chargeIndex(linkBytes)
	return linkRef(m.index.links.add(link{place: at, target: a.target, seen: m.clock.stamp()}))
}

// claimants returns the lone that holds the arrival's family, the arrival's own record
// if it has one under another edit, and whether the holder is another source.
func (m *Merger) claimants(a *arrival) (owner *lone, own ref, contested bool) {
	owner, ownerRef := m.claimant(a.key(a.family))
	switch {
	case owner == nil:
		return nil, 0, false
	case owner.member != a.member+a.replica:
		return owner, 0, true
	case !a.isPart():
		return owner, ownerRef, false
	}
	part, partRef := m.claimant(a.key(a.output))
	if part == nil || part.family() != ownerRef.number() {
		return owner, 0, false
	}
	return owner, partRef, part.fingerprint() != a.fingerprint()
}

func (m *Merger) addLone(a *arrival) ref {
	l := lone{member: a.member + a.replica, target: a.target}
	if a.credentials != 0 {
		l.flags = lonePrivate
	}
	owner, ownerRef := m.claimant(a.key(a.family))
	if owner == nil {
		first := l
		if m.novelty.meet(a, m.clock.tick) {
			first.flags |= loneIsNew
		}
		ownerRef = m.claim(a.key(a.family), first)
		owner = m.index.lones.at(ownerRef.number())
	}
	if !a.isPart() {
		return ownerRef
	}
	if loaded, _ := m.claimant(a.key(a.output)); loaded == nil {
		owner.value++
	}
	owner.seen = m.clock.stamp()
	l.member, l.flags = uint64(a.fingerprint())<<32|uint64(ownerRef.number()), l.flags|loneIsPart
	return m.claim(a.key(a.output), l)
}

// rejoin finds a source's cell again, after its group changed between Route and Commit.
func (m *Merger) rejoin(b *Batch, i int) (*group, place) {
	if a, ok := m.describe(b, i); ok {
		if g := m.groups.find(&a); g != nil {
			if at, ok := m.join(g, &a, true); ok {
				return g, at
			}
		}
	}
	return nil, place{}
}
