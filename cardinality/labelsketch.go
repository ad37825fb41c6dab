package cardinality

import (
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

const (
	// MaxTopValues is how many values of a label are counted in a metric too large to be held whole.
	MaxTopValues = 12

	labelPrecision = 11 // 2.3%
)

// gains counts a label's new values by their age in ticks.
type gains [liveTicks]int32

// labelSketch estimates the figures of one label of a large metric.
type labelSketch struct {
	// The last value, and its place in top or -1. The next series often has it too.
	lastTerm uint32
	lastTop  int32
	name     string
	// without counts ids less this label's term.
	without Window
	values  Window
	// top holds the values whose series are counted, and topTerms their terms.
	top      []topValue
	topTerms [MaxTopValues]uint32
	hidden   bool
	// changed is set while values may have risen above counted, unknown to gains.
	changed bool
	counted int
	gains   gains
}

type topValue struct {
	series Window
	text   string
	// missed estimates the series that came in this slice before the value was
	// promoted. floor keeps the count up through the next, in which they come again.
	missed, floor int
}

func (v *topValue) count() int { return max(v.series.Count()+v.missed, v.floor) }

// add counts a series with this label, given the sketch entry of its id.
func (s *labelSketch) add(us *updates, l *series.Label, id, entry uint32) {
	term := termOf(l)
	us.add(&s.without.now, entryOf(spread(id-term)))
	if term != s.lastTerm {
		us.add(&s.values.now, entryOf(spread(term)))
		s.changed = true
		s.hidden = s.hidden || l.Value == ""
		s.lastTerm, s.lastTop = term, int32(s.topOf(term, l.Value))
	}
	if s.lastTop >= 0 {
		us.add(&s.top[s.lastTop].series.now, entry)
	}
}

// place returns a value's place in top, or -1.
func (s *labelSketch) place(term uint32) int { return slices.Index(s.topTerms[:len(s.top)], term) }

// topOf is like place, and gives the value a free one if there is any.
func (s *labelSketch) topOf(term uint32, text string) int {
	i := s.place(term)
	if i < 0 {
		if i = len(s.top); i == MaxTopValues {
			return -1
		}
		s.top = append(withRoom(s.top, 1), topValue{series: newWindow(labelPrecision, s.values.slice*TicksPerSlice)})
		s.topTerms[i] = term
	}
	if v := &s.top[i]; v.text == "" {
		v.text = strings.Clone(cutText(text))
	}
	return i
}

func (s *labelSketch) removeTop(i int) {
	copy(s.topTerms[i:], s.topTerms[i+1:])
	s.top, s.lastTerm = slices.Delete(s.top, i, i+1), 0
}

// weakest returns the top value with the fewest series.
func (s *labelSketch) weakest() (at, series int) {
	series = math.MaxInt
	for i := range s.top {
		if n := s.top[i].count(); n < series {
			at, series = i, n
		}
	}
	return at, series
}

// promote makes room in top for the values that the sample shows to be surely heavier.
func (s *labelSketch) promote(t *table, c *column) {
	const minRows, deviations = 8, 3
	if len(s.top) < MaxTopValues || int(c.coded)-c.values() < minRows-1 {
		return
	}
	rows, series := t.tally(c)
	at, least := -1, 0
	for code := 1; code < len(rows); code++ {
		if rows[code] < minRows || s.place(c.term(code)) >= 0 {
			continue
		}
		if at < 0 {
			at, least = s.weakest()
		}
		if float64(series[code])*(1-deviations/math.Sqrt(float64(rows[code]+deviations))) > 1.25*float64(least) {
			s.removeTop(at)
			at = s.topOf(c.term(code), c.textOf(code))
			s.top[at].missed, at = series[code], -1
		}
	}
}

// countGains credits the current tick with the values that came since the last call.
func (s *labelSketch) countGains() {
	if s.changed {
		values := s.values.Count()
		s.gains[0] += int32(max(values-s.counted, 0))
		s.counted, s.changed = values, false
	}
}

func (s *labelSketch) advance(from, to uint64) {
	s.countGains()
	passed := int(min(to-from, liveTicks))
	copy(s.gains[passed:], s.gains[:])
	clear(s.gains[:passed])
	if from/TicksPerSlice == to/TicksPerSlice {
		return
	}
	s.without.Advance(to)
	s.values.Advance(to)
	s.counted, s.lastTerm = s.values.Count(), 0
	for i := len(s.top) - 1; i >= 0; i-- {
		v := &s.top[i]
		if v.floor = 0; v.missed > 0 {
			// Well under the estimate, so as not to mask the true count that follows.
			v.floor, v.missed = v.series.Count()+v.missed/3, 0
		}
		if v.series.Advance(to); v.series.isEmpty() && v.floor == 0 {
			s.removeTop(i)
		}
	}
}

func (s *labelSketch) forgetText() {
	s.hidden, s.lastTerm = false, 0
	for i := range s.top {
		s.top[i].text = ""
	}
}

func (s *labelSketch) bytes() int {
	bytes := len(s.name) + s.without.Bytes() + s.values.Bytes() + cap(s.top)*int(unsafe.Sizeof(topValue{}))
	for i := range s.top {
		bytes += len(s.top[i].text) + s.top[i].series.Bytes()
	}
	return bytes
}

func (s *labelSketch) append(b []byte) []byte {
	s.countGains()
	b = s.values.append(s.without.append(appendBool(appendBytes(b, s.name), s.hidden)))
	for _, n := range s.gains {
		b = appendInt(b, n)
	}
	b = appendInt(b, len(s.top))
	for i := range s.top {
		v := &s.top[i]
		b = appendInt(appendInt(appendBytes(v.series.append(appendInt(b, s.topTerms[i])), v.text), v.missed), v.floor)
	}
	return appendInt(b, s.counted)
}

func readLabelSketch(r *reader, tick uint64) labelSketch {
	s := labelSketch{name: string(r.bytes()), hidden: r.bool()}
	s.without, s.values = readWindowAt(r, labelPrecision, tick), readWindowAt(r, labelPrecision, tick)
	for age := range s.gains {
		s.gains[age] = int32(r.int(math.MaxInt32))
	}
	s.top = make([]topValue, r.int(MaxTopValues))
	for i := range s.top {
		s.topTerms[i] = uint32(r.uint64())
		s.top[i] = topValue{
			series: readWindowAt(r, labelPrecision, tick),
			text:   string(r.bytes()),
			missed: r.int(math.MaxInt32),
			floor:  r.int(math.MaxInt32),
		}
	}
	s.counted = r.int(math.MaxInt32)
	return s
}

func readWindowAt(r *reader, precision uint8, tick uint64) Window {
	w := readWindow(r)
	r.check(w.now.precision == precision && w.slice == tick/TicksPerSlice)
	return w
}
