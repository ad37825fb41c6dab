package admission

func (e *encoder) target(t *target) {
	e.op(opTarget, t.key, t.ending.idOrZero(), t.job, uint64(t.born), uint64(t.second))
	e.numbers(t.bornIn, t.seenIn, bit(t.hasUp, 1), uint64(t.size), uint64(len(t.passes)))
	e.numbers(t.passes...)
	if t.address != 0 {
		e.op(opUp, t.key, t.address, uint64(t.droppedAt))
		e.numbers(uint64(t.over), uint64(len(t.replicas)))
		for _, r := range t.replicas {
			e.Word(r.id)
			e.Float(r.until)
		}
	}
}

func (e *encoder) ending(end *ending) {
	e.op(opEnding, end.id, end.job, uint64(end.at), uint64(end.newAfter))
	e.Number(uint64(len(end.passes)))
	e.numbers(end.passes...)
	e.urgent = true
}

func (e *encoder) loan(l *loan) {
	e.op(opLoan, l.from.id, l.budget.key)
	e.Number(uint64(l.lent))
}

func (l *loader) target() {
	const maxSize = 1 << 30
	s := &l.c.targets
	key, ending := l.Word(), l.Word()
	stored := target{
		key: key, job: l.Word(), born: int64(l.Word()), second: int64(l.Word()), bornIn: l.Number(), seenIn: min(l.Number(), s.slice),
		hasUp: l.Number() != 0, size: int(min(l.Number(), maxSize)), passes: l.numbers(),
	}
	if l.Err() != nil {
		return
	}
	if ending != 0 {
		stored.ending = s.ending(ending)
	}
	t := s.byKey[key]
	if t == nil {
		t = s.keep(&stored)
	} else if l.foreign {
		stored.keepFrom(t)
	}
	if t != nil {
		stored.kept, stored.address, stored.reserved = true, t.address, t.reserved
		*t = stored
	}
}

func (l *loader) ending() {
	id, job, at, newAfter, passes := l.Word(), l.Word(), int64(l.Word()), int64(l.Word()), l.numbers()
	if l.Err() == nil {
		e := l.c.targets.ending(id)
		e.job, e.at, e.newAfter, e.passes = job, at, newAfter, passes
		e.begin()
	}
}

func (l *loader) loan() {
	e, b, lent := l.c.targets.endings[l.Word()], l.c.budgets.byKey[l.Word()], l.Number()
	if l.Err() == nil && e != nil && e.open && e.loans[b] != nil {
		e.loans[b].setLent(int(min(lent, uint64(e.loans[b].places))))
	}
}

func (l *loader) up() {
	s := &l.c.targets
	t, address, droppedAt, over := s.byKey[l.Word()], l.Word(), int64(l.Word()), int32(l.Number())
	var replicas []replica
	for range l.Count(16) {
		replicas = append(replicas, replica{l.Word(), l.Float()})
	}
	if l.Err() != nil || t == nil {
		return
	}
	if t.address == 0 {
		s.setAddress(t, address)
	}
	if t.replicas, t.droppedAt, t.over = replicas, droppedAt, int(over); droppedAt != 0 {
		s.dropped[t] = struct{}{}
	}
}

// hasEndedSince reports whether another guard has seen the end of the run of a target that own describes.
func (t *target) hasEndedSince(own *target) bool {
	isEnding := t.hasUp && t.ending != nil
	if isEnding && t.ending.open && own.born <= t.ending.at {
		return true
	}
	return t.born == notRunning && (isEnding || t.ending != own.ending)
}

// keepFrom keeps what this guard knows of a target, and the other that wrote t may not have.
func (t *target) keepFrom(own *target) {
	t.hasUp, t.seenIn = t.hasUp || own.hasUp, max(t.seenIn, own.seenIn)
	if t.ending == nil && t.hasUp == own.hasUp {
		t.ending = own.ending
	}
	if own.born == notRunning || t.hasEndedSince(own) {
		return
	}
	// A guard takes a target for old if it first meets a series of it that another has admitted.
	if t.born == notRunning || t.born == longAgo || own.born != longAgo && own.born <= t.born {
		t.born, t.bornIn = own.born, own.bornIn
	}
	t.second, t.size = max(t.second, own.second), max(t.size, own.size)
	if len(own.passes) > len(t.passes) {
		t.passes = own.passes
	}
}
