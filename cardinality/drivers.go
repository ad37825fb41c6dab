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

// driverRanking is a count-min top-K of new values by metric and label. It picks
// the few labels whose gains are worth working out for a report.
type driverRanking struct {
	top *heavyhitters.TopK // nil while nothing gains
	// until is the tick at which the last gain has left the window.
	until   uint64
	charged int
}

// keySeparator is in no name, since those are valid UTF-8.
const keySeparator = "\xff"

func (t *Tracker) rank(m *metric, label string, gained int) {
	d := &t.drivers
	if gained == 0 || m == t.unlisted || m.tick-m.met <= MeetingTicks {
		return
	}
	if d.top == nil {
		d.top = heavyhitters.NewTopK(MaxDrivers, heavyhitters.Accuracy{Epsilon: 0.002, Delta: 0.05}, t.hasher.Text("drivers"))
		t.charge(&d.charged, d.top.Bytes())
	}
	d.top.Add(m.name+keySeparator+label, uint64(gained))
	d.until = expiry(t.tick)
}

func (t *Tracker) rankGains(m *metric) {
	m.eachUnranked(func(label string, gained int) { t.rank(m, label, gained) })
}

// eachUnranked calls f with what each label has gained since the last call.
func (m *metric) eachUnranked(f func(label string, gained int)) {
	for i := range m.table.columns {
		c := &m.table.columns[i]
		if !m.hasLabelSketches() {
			f(c.name, int(c.unranked)<<m.level)
		}
		c.unranked = 0
	}
	for i := 0; m.sketches != nil && i < len(m.sketches.labels); i++ {
		l := &m.sketches.labels[i]
		l.countGains()
		f(l.name, int(l.unranked))
		l.unranked = 0
	}
}

func (t *Tracker) fadeDrivers() {
	if d := &t.drivers; t.tick >= d.until {
		d.top = nil
		t.charge(&d.charged, 0)
	} else {
		d.top.Fade()
		t.charge(&d.charged, d.top.Bytes())
	}
}

// Drivers returns up to limit labels that gained the most values within the
// window. The values that a metric had when it was first met are not gains.
func (t *Tracker) Drivers(limit int) (drivers []Driver) {
	newNames := map[string]int{}
	t.visitAll(func(m *metric) {
		if t.rankGains(m); m != t.unlisted && m.met >= t.started+MeetingTicks && m.tick < expiry(m.met) {
			newNames[patternOf(m.name)]++
		}
	})
	for pattern, names := range newNames {
		if names >= minNewNames {
			drivers = append(drivers, Driver{pattern, series.NameLabel, names})
		}
	}
	for name, labels := range t.driverCandidates() {
		t.visit(t.named(name), func(m *metric) {
			m.eachGain(labels, func(label string, gained int) { drivers = append(drivers, Driver{m.name, label, gained}) })
		})
	}
	slices.SortFunc(drivers, func(a, b Driver) int {
		return cmp.Or(b.NewValues-a.NewValues, strings.Compare(a.Metric, b.Metric), strings.Compare(a.Label, b.Label))
	})
	return drivers[:min(max(limit, 0), len(drivers))]
}

func (t *Tracker) driverCandidates() map[string][]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	labels := map[string][]string{}
	if t.drivers.top != nil {
		for _, item := range t.drivers.top.Top() {
			name, label, _ := strings.Cut(item.Key, keySeparator)
			labels[name] = append(labels[name], label)
		}
	}
	return labels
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
	m.eachLabel(names, func(label string, values int, byAge *gains) {
		gained := 0
		for _, n := range byAge[:ages] {
			gained += int(n)
		}
		if gained > 0 {
			f(label, min(gained, values))
		}
	})
}

// eachLabel calls f with the number of values of the named labels, or of all if nil, and when they came.
func (m *metric) eachLabel(names []string, f func(name string, values int, byAge *gains)) {
	if m.hasLabelSketches() {
		for i := range m.sketches.labels {
			if l := &m.sketches.labels[i]; names == nil || slices.Contains(names, l.name) {
				l.countGains()
				f(l.name, l.counted, &l.gains)
			}
		}
		return
	}
	for i := range m.table.columns {
		if c := &m.table.columns[i]; names == nil || slices.Contains(names, c.name) {
			values, byAge := m.table.values(c, m.tick)
			f(c.name, min(values, m.series()), &byAge)
		}
	}
}
