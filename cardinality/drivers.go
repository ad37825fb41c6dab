package cardinality

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/heavyhitters"
	"github.com/cardguard/cardguard/series"
)

const (
	// MeetingTicks is how long after its first series a metric is still being met:
	// its targets are scraped in turn, so what they had all along looks new.
	MeetingTicks = 4
	// MaxDrivers is how many labels are kept as candidates for [Tracker.Drivers].
	MaxDrivers = 512

	// Fewer new names of one pattern are a new service, and no driver.
	minNewNames = 20
)

// Driver is a label that gained values within the window. Where metric names
// multiply, Label is __name__ and Metric is their pattern, such as task_*_seconds.
type Driver struct {
	Metric, Label string
	NewValues     int
}

// driverRanking is a count-min top-K of new values by metric and label. It picks the
// labels whose gains are worth working out: for a report, and as candidates for blame.
type driverRanking struct {
	seed uint64
	top  *heavyhitters.TopK // nil while nothing gains
	// until is the tick at which the last gain has left the window.
	until   uint64
	charged int
}

// keySeparator is in no name, since those are valid UTF-8.
const keySeparator = "\xff"

func (d *driverRanking) add(m *metric, label string, gained int) {
	if gained == 0 || m.name == Unlisted || m.tick-m.met <= MeetingTicks {
		return
	}
	if d.top == nil {
		d.top = heavyhitters.NewTopK(MaxDrivers, heavyhitters.Accuracy{Epsilon: 0.002, Delta: 0.05}, d.seed)
	}
	// Counts are halved in each slice, and even one value must last for as long as it is in the window.
	d.top.Add(m.name+keySeparator+label, uint64(gained)<<liveSlices)
	d.until = expiry(m.tick) + TicksPerSlice
}

// update takes in what a metric has gained since the last time.
func (d *driverRanking) update(m *metric) {
	m.eachUnranked(func(label string, gained int) { d.add(m, label, gained) })
}

// mayHaveGained is false only for a label that has gained no value within the window.
func (d *driverRanking) mayHaveGained(m *metric, label string) bool {
	return m.age() <= MeetingTicks+liveTicks || d.top != nil && d.top.Count(m.name+keySeparator+label) > 0
}

// startSlice lets old gains fade.
func (d *driverRanking) startSlice(tick uint64, memory allowance) {
	if tick >= d.until {
		d.top = nil
		memory.charge(&d.charged, 0)
	} else {
		d.top.Fade()
		memory.charge(&d.charged, d.top.Bytes())
	}
}

// candidates returns the labels that gained most, by metric.
func (d *driverRanking) candidates() map[string][]string {
	labels := map[string][]string{}
	if d.top != nil {
		for _, item := range d.top.Top() {
			name, label, _ := strings.Cut(item.Key, keySeparator)
			labels[name] = append(labels[name], label)
		}
	}
	return labels
}

// eachUnranked calls f with what each label has gained since the last call.
func (m *metric) eachUnranked(f func(label string, gained int)) {
	for i := range m.table.names {
		n := &m.table.names[i]
		if !m.hasLabelSketches() {
			f(n.name, int(n.unranked)<<m.level)
		}
		n.unranked = 0
	}
	for i := 0; m.sketches != nil && i < len(m.sketches.labels); i++ {
		l := &m.sketches.labels[i]
		l.countGains()
		f(l.name, int(l.unranked))
		l.unranked = 0
	}
}

// Drivers returns up to limit labels that gained the most values within the
// window. The values that a metric had when it was first met are not gains.
func (t *Tracker) Drivers(limit int) (drivers []Driver) {
	newNames := map[string]int{}
	t.visitAll(func(m *metric) {
		if t.drivers.update(m); m != t.unlisted && m.met >= t.started+MeetingTicks && m.tick < expiry(m.met) {
			newNames[patternOf(m.name)]++
		}
	})
	for pattern, names := range newNames {
		if names >= minNewNames {
			drivers = append(drivers, Driver{pattern, series.NameLabel, names})
		}
	}
	t.mu.Lock()
	candidates := t.drivers.candidates()
	t.mu.Unlock()
	for name, labels := range candidates {
		t.visit(t.named(name), func(m *metric) {
			m.eachGain(labels, func(label string, gained int) { drivers = append(drivers, Driver{m.name, label, gained}) })
		})
		t.yield()
	}
	slices.SortFunc(drivers, func(a, b Driver) int {
		return cmp.Or(b.NewValues-a.NewValues, strings.Compare(a.Metric, b.Metric), strings.Compare(a.Label, b.Label))
	})
	return drivers[:min(max(limit, 0), len(drivers))]
}

// patternOf puts a star in place of the words of a name from the first with a digit
// to the last. In a name without a digit, it stands for all but the first word.
func patternOf(name string) string {
	const digits, separators = "0123456789", "_:.-"
	first, last := strings.IndexAny(name, digits), strings.LastIndexAny(name, digits)
	if first < 0 {
		return name[:strings.IndexAny(name, separators)+1] + "*"
	}
	pattern := name[:strings.LastIndexAny(name[:first], separators)+1] + "*"
	if end := strings.IndexAny(name[last:], separators); end >= 0 {
		pattern += name[last+end:]
	}
	return pattern
}

// eachGain calls f for those of the named labels, or of all if nil, that gained values within the window.
func (m *metric) eachGain(names []string, f func(label string, gained int)) {
	// A sample may miss a birth that the sketches saw.
	if m.tick-m.met <= MeetingTicks || m.sketches == nil && (m.lastBirth-m.met <= MeetingTicks || m.tick >= expiry(m.lastBirth)) {
		return
	}
	ages := min(m.tick-m.met-MeetingTicks, TicksPerWindow+m.tick%TicksPerSlice+1)
	m.eachLabel(names, func(c *column, sketch *labelSketch) {
		values, byAge := m.valuesOf(c, sketch)
		gained := 0
		for _, n := range byAge[:ages] {
			gained += int(n)
		}
		if gained > 0 {
			f(c.name, min(gained, values))
		}
	})
}

// valuesOf returns the number of a label's values, and when they came.
func (m *metric) valuesOf(c *column, sketch *labelSketch) (values int, byAge gains) {
	if sketch != nil {
		sketch.countGains()
		return sketch.counted, sketch.gains
	}
	values, byAge = c.values(m.tick)
	return min(values, m.series()), byAge
}
