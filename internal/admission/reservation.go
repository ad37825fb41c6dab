package admission

import "github.com/cardguard/cardguard/series"

const reservationBytes = 128

// reservation is the room held for the parts of a family that have yet to arrive.
// It lasts for one to two slices, and holds no room past the family's next scrape.
type reservation struct {
	family uint64
	// class is that of the first part, and names the budgets.
	class   *Class
	shape   *shape
	scrapes scrapes
	// These are small since a first scrape makes a reservation for every family at once.
	parts, left int16
	slice       uint32
}

// reserveLocked holds room for size parts in the budgets of class c.
func (l *Ledger) reserveLocked(family uint64, s *shape, c *Class, timestamp int64, size int) {
	l.closeReservationLocked(family)
	r := &reservation{family: family, class: c, shape: s, scrapes: scrapes{newest: timestamp}, slice: uint32(l.slice)}
	l.histograms.reservations[family] = r
	l.Series.Force(reservationBytes)
	c.reservations++
	if s != nil && !s.known {
		s.guessed = append(s.guessed, r)
	}
	l.setRoomLocked(r, size)
}

// useReservationLocked turns reserved room into the place that a part has just taken.
func (l *Ledger) useReservationLocked(family uint64, part series.Part) {
	r := l.histograms.reservations[family]
	r.parts = min(r.parts+1, maxParts)
	r.scrapes.seen |= traitsOf(part)
	if r.shape != nil {
		l.addPartLocked(r.shape, part)
	}
	l.returnRoomLocked(r, max(0, int(r.left)-1))
	l.journal.noteReservation(r)
}

// returnRoomLocked gives back what a reservation holds beyond keep.
func (l *Ledger) returnRoomLocked(r *reservation, keep int) {
	if keep < int(r.left) {
		l.setRoomLocked(r, keep)
	}
}

func (l *Ledger) setRoomLocked(r *reservation, left int) {
	if left == int(r.left) {
		return
	}
	if r.left == 0 {
		r.class.metric.reserving++
	} else if left == 0 {
		r.class.metric.reserving--
	}
	for _, ch := range r.class.charges {
		if ch.reserves {
			ch.budget.reserved += left - int(r.left)
			l.noteRoomLocked(ch.budget)
		}
	}
	r.left = int16(left)
	l.journal.noteReservation(r)
}

func (l *Ledger) closeReservationLocked(family uint64) {
	if r := l.histograms.reservations[family]; r != nil {
		l.returnRoomLocked(r, 0)
		delete(l.histograms.reservations, family)
		l.Series.Give(reservationBytes)
		r.class.reservations--
	}
}

// expireReservationsLocked runs once a slice, for families that never came again.
func (l *Ledger) expireReservationsLocked() {
	for family, r := range l.histograms.reservations {
		if uint32(l.slice)-r.slice >= shortLifetime {
			l.closeReservationLocked(family)
		}
	}
}
