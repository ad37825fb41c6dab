package cardinality

const labelPrecision = 11 // 2.3%

// gains counts a label's new values by their age in ticks.
type gains [liveTicks]int32

// labelSketch estimates the figures of one label of a large metric.
type labelSketch struct {
	// lastTerm is that of the last series with the label. The next one often has it too.
	lastTerm uint32
	hidden   bool
	// changed is set while values may have risen above counted, unknown to gains.
	changed bool
	// without counts ids less this label's term.
	without Window
	values  Window
	top     topValues
	name    string
	// met is the tick of the first series with the label.
	met uint64
	// unranked counts the values gained since the tracker last ranked its drivers.
	unranked int32
	counted  int
	gains    gains
}

// countGains credits the current tick with the values that came since the last call.
func (l *labelSketch) countGains() {
	if l.changed {
		values := l.values.Count()
		gained := int32(max(values-l.counted, 0))
		l.gains[0], l.unranked = l.gains[0]+gained, l.unranked+gained
		l.counted, l.changed = values, false
	}
}

func (l *labelSketch) ageGains(ticks uint64) {
	l.countGains()
	passed := min(ticks, liveTicks)
	copy(l.gains[passed:], l.gains[:])
	clear(l.gains[:passed])
}

func (l *labelSketch) forgetText() {
	l.hidden = false
	for i := range l.top.values {
		l.top.values[i].text = ""
	}
}
