package merge

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/series"
)

// The groups of one output are siblings. Those of different replicas keep the same
// totals, and those of different senders keep out of each other's way.

// SenderLabel tells apart the merged series of senders that have different credentials. Such senders
// may be different tenants of the storage, so they are never added together, or the same one.
const SenderLabel = "cardguard_sender"

func (g *group) hasSibling() bool { return g.output.groups.sibling != nil }

// isBeside reports whether another group has been heard since this one began, so that this one is not its successor.
func (g *group) isBeside(other *group, c *clock) bool {
	return g.is(groupStarted) || int64(int32(other.heard-g.born)) > max(g.width(c)/2, c.step())
}

// sharesSource reports whether two groups have a source in common, going by a few.
func (t *rows) sharesSource(other *rows) bool {
	few := t.list[:min(len(t.list), fewRows)]
	return slices.ContainsFunc(few, func(r row) bool { return other.find(r.member) != nil })
}

// commonSources counts those of a few that have ended in neither group, and are not among the leaving.
func (t *rows) commonSources(other *rows, leaving map[uint64]int64) (n int) {
	for i := range t.list[:min(len(t.list), fewRows)] {
		_, isLeaving := leaving[t.list[i].member]
		if r := other.find(t.list[i].member); r != nil && !isLeaving && !other.hasEnded(r) && !t.hasEnded(&t.list[i]) {
			n++
		}
	}
	return n
}

// repeats reports whether a source's waiting scrapes begin before the newest that another group has had of it.
func (t *rows) repeats(other *rows) bool {
	return slices.ContainsFunc(t.list, func(r row) bool {
		theirs := other.find(r.member)
		return theirs != nil && r.first != 0 && t.at(r.first).timestamp < other.newest(theirs)
	})
}

func (g *group) isReplicaOf(other *group) bool {
	return g.is(groupStarted) && g.key.replica != other.key.replica && g.key.replica != 0 &&
		(g.key.credentials == other.key.credentials || g.rows.sharesSource(&other.rows))
}

// followReplicas gives a group the totals that its replicas would have with the same samples. A storage that keeps
// one replica goes from one's total to the other's, and would take a fall for a reset. Replicas differ in the sources
// that came and went unseen, so this is done at the start, after an absence, and when the other has just fallen silent.
func (g *group) followReplicas(s *slot, isFirst bool, c *clock) {
	width := g.width(c)
	for replica := range g.output.all() {
		if !replica.isReplicaOf(g) {
			continue
		}
		behind := s.timestamp - replica.cursor
		isBack := s.start-g.cursor > width*3/2 && replica.cursor > g.cursor && behind > -2*width
		isLeft := behind >= width && behind <= 4*width && c.since(replica.heard)+c.step() > width*3/2
		if isFirst || isBack || isLeft {
			g.catchUp(replica, behind >= 0, isFirst)
			isFirst = false
		}
	}
}

func (g *group) catchUp(replica *group, isLater, mayFall bool) {
	for i := range g.columns.list {
		col := &g.columns.list[i]
		k := replica.columns.find(col.part)
		if k < 0 || !col.isCounter() {
			continue
		}
		other := &replica.columns.list[k]
		if other.extra != nil && other.extra.total != nil {
			if own := col.openExtra(); mayFall || own.total == nil || !other.extra.total.DetectReset(own.total) {
				own.total = other.extra.total.Copy()
			}
			continue
		}
		total := other.total + other.owed - col.owed
		for n := range g.rows.list {
			r := &g.rows.list[n]
			theirs := replica.rows.find(r.member)
			if theirs == nil || r.last == 0 || theirs.last == 0 {
				continue
			}
			// The last rises of a source that has gone will never come to this group.
			if hasGone := theirs.is(rowEnded) || theirs.idle > 2*replica.interval; !hasGone || r.idle == 0 {
				total += lead(g.rows.valuesOf(r.last)[i], replica.rows.valuesOf(theirs.last)[k], isLater)
			}
		}
		if isFinite(total) && (mayFall || total > col.total) {
			col.total = total
		}
	}
}

// lead is how far one replica's view of a source is ahead of another's. It is 0 across a reset.
func lead(own, other float64, ownIsLater bool) float64 {
	if !isFinite(own-other) || ownIsLater && own < other/2 || !ownIsLater && other < own/2 {
		return 0
	}
	return own - other
}

// chooseNumber finds the lowest value of [SenderLabel], from least, that no other sender's group needs. A group that has been
// silent since this one began had the same sender under older credentials: it is returned, to be replaced.
func (g *group) chooseNumber(least uint16, plainIsTaken bool, c *clock, draining bool) (number uint16, replaced *group, decided bool) {
	var taken []uint16
	if plainIsTaken {
		taken = append(taken, 0)
	}
	for other := range g.output.all() {
		switch {
		case other == g, other.key.replica != g.key.replica, !other.is(groupStarted):
		case g.isBeside(other, c) || !other.is(groupLoaded) && !g.rows.sharesSource(&other.rows):
			taken = append(taken, other.number)
		case !draining && c.since(g.born) < g.grace(c):
			return 0, nil, false
		case replaced == nil || cmp.Or(g.rows.commonSources(&other.rows, nil)-g.rows.commonSources(&replaced.rows, nil), cmp.Compare(other.cursor, replaced.cursor)) > 0:
			replaced = other
		}
	}
	if replaced != nil {
		return replaced.number, replaced, true
	}
	slices.Sort(taken)
	number = least
	for _, n := range taken {
		if n == number {
			number++
		}
	}
	return number, nil, true
}

// hasOtherSender reports whether a sibling with other credentials has been on time.
func (g *group) hasOtherSender() bool {
	for other := range g.output.all() {
		isOnTime := func(r row) bool { return other.rows.newest(&r) >= other.bornAt-sendDeadline }
		if other != g && other.key.replica == g.key.replica && slices.ContainsFunc(other.rows.list, isOnTime) {
			return true
		}
	}
	return false
}

// isSuperseded reports whether a group's sender renewed its credentials before a whole scrape had come.
func (g *group) isSuperseded(c *clock) bool {
	for other := range g.output.all() {
		tookOver := other != g && other.key.replica == g.key.replica && int32(other.born-g.heard) >= 0 && other.interval != 0
		if tookOver && g.interval == 0 && g.inFlight == 0 && !g.rows.isDelta() && c.since(g.heard) > other.width(c) && g.rows.sharesSource(&other.rows) {
			return true
		}
	}
	return false
}

// numberKey names an entry among the outputs that holds no output, but the number that a source's
// group had. Senders would otherwise swap their series after a crash, by the order in which they return.
func (k groupKey) numberKey(member uint64) uint64 { return k.sourceKey(member) ^ uint64(k.output) }

func (x *index) rememberNumber(g *group, c *clock, out *outbox) {
	key := g.key.numberKey(g.rows.list[len(g.rows.list)-1].member)
	o := x.ensureOutput(key, c)
	o.idleSince = c.ticks
	if !o.merged || o.firstValues != uint8(g.number) {
		o.merged, o.firstValues = true, uint8(g.number)
		out.journal.add(key, o, never)
	}
}

func (x *index) formerNumber(g *group) uint16 {
	for i := 0; i < len(g.rows.list) && g.floor != never; i++ {
		if o := x.outputs[g.key.numberKey(g.rows.list[i].member)]; o != nil && o.firstValues != 0 {
			return uint16(o.firstValues)
		}
	}
	return 0
}

// numbering gives labels that value of [SenderLabel]. The first sender's series have none, and the second's have 2.
func numbering(number uint16) *series.Edit {
	if number == 0 {
		return &series.Edit{Remove: []string{SenderLabel}}
	}
	return &series.Edit{Set: series.FromStrings(SenderLabel, strconv.Itoa(int(number)+1))}
}

// sender is one set of credentials.
type sender struct {
	since, heard instant
	// number stands for it in a [passthrough].
	number uint8
}

// unknownSender is the number of a passthrough series that was loaded, and of senders past the first 254.
const unknownSender = 255

// senders are those that have lately brought a source.
type senders struct {
	memory        *memory.Account
	byCredentials map[uint64]*sender
	byNumber      []*sender
}

const senderBytes = 16 + mapEntryBytes

// note returns a sender that is not kept, if there is no memory for one.
func (t *senders) note(credentials uint64, c *clock) *sender {
	s := t.byCredentials[credentials]
	if s == nil {
		s = &sender{since: c.now, number: unknownSender}
		if !t.memory.HasRoomFor(len(t.byCredentials)*senderBytes, senderBytes) {
			return s
		} else if free := slices.Index(t.byNumber, nil); free >= 0 {
			s.number, t.byNumber[free] = uint8(free), s
		} else if len(t.byNumber) < unknownSender {
			s.number, t.byNumber = uint8(len(t.byNumber)), append(t.byNumber, s)
		}
		t.byCredentials[credentials] = s
	}
	s.heard = c.now
	return s
}

// other returns the sender of a passthrough series, unless that is the one given, or unknown.
func (t *senders) other(p *passthrough, than *sender) *sender {
	if int(p.sender) >= len(t.byNumber) || t.byNumber[p.sender] == than {
		return nil
	}
	return t.byNumber[p.sender]
}

func (t *senders) expire(c *clock) {
	for credentials, s := range t.byCredentials {
		s.since = c.capped(s.since)
		if c.since(s.heard) > 2*sourceTicks*c.tick {
			delete(t.byCredentials, credentials)
			if s.number != unknownSender {
				t.byNumber[s.number] = nil
			}
		}
	}
}
