package cardinality

import (
	"cmp"
	"slices"
	"strings"
	"unsafe"

	"github.com/cardguard/cardguard/heavyhitters"
)

const (
	// MaxTopValues is how many values of a label a large metric lists. It also lists any others that are heavy.
	MaxTopValues = 12

	// A value with a place is listed from heavyShare of the series, and gets one from
	// admitShare. Both are below the promised 2% by the error of an estimate.
	heavyShare, admitShare = 0.0125, 0.0175
	// A value whose series come and go can add up to 2% from a fifth of that in each
	// slice. So turnoverShare earns a place too, unless the value is known to be steady.
	turnoverShare = admitShare / liveSlices
	// maxTopValues bounds the places, with those that wait to be trimmed.
	maxTopValues = 384
)

var lightAccuracy = heavyhitters.Accuracy{Epsilon: 0.0054, Delta: 0.02} // 8 KiB

func hasShare(part, all int, share float64) bool { return float64(part) >= share*float64(all) }

func isHeavy(part, all int) bool { return hasShare(part, all, heavyShare) }

// topValues is a count-min top-K of one label's values. The count-min sketch can't
// tell a series that comes again from a new one, so it only decides who gets a
// place. From then on the value's series are counted in a window of its own.
type topValues struct {
	terms  keySet
	values []topValue
	// light counts this slice's series by the values without a place, and lightTotal all of them.
	light      *heavyhitters.CountMin
	lightTotal int
	// steady holds values that the sample has shown to keep their series.
	steady keySet
	// threshold is the share that earns a place, and kept how many values the last trim left.
	threshold float64
	kept      int
}

type topValue struct {
	series Window
	// offered counts this slice's series, repeats too.
	offered int
	text    string
	// since is the slice in which the value got its place, and missed its series before that in that slice.
	since  uint64
	missed int
	// stillMissed is how many of them had not come again at the last count.
	stillMissed int
	// floor is the least count until the next slice. Merging sets it.
	floor int
}

// describer returns the text of a label in one series of a block, unless that is hidden or the series invalid.
type describer func(origin int, label string) (text string, isHidden bool)

// addToTop counts series that each stand for 2^level. Without a sample, no value gets a place or a text.
func (s *sketches) addToTop(b *block, level uint8, sample *table, textOf describer) {
	s.offered += len(b.ids) << level
	for i := range b.terms {
		l, terms := &s.labels[i], b.terms[i][:len(b.ids)]
		for start, end := 0, 0; start < len(terms); start = end {
			term := terms[start]
			for end++; end < len(terms) && terms[end] == term; {
				end++
			}
			v := s.placeFor(l, term, (end-start)<<level, 1<<level, sample)
			if v == nil {
				continue
			}
			v.offered, v.series.now.level = v.offered+(end-start)<<level, max(v.series.now.level, level)
			v.series.now.addAll(b.entries[start:end])
			for at := start; at < end && v.text == "" && sample != nil; at++ {
				text, isHidden := textOf(int(b.origins[at]), l.name)
				v.text, l.hidden = strings.Clone(cutText(text)), l.hidden || isHidden
			}
		}
	}
}

// placeFor takes a value that count more series have. It returns its place among the top values, or nil if it has yet to earn one.
func (s *sketches) placeFor(l *labelSketch, term uint32, count, weight int, sample *table) *topValue {
	if term == 0 {
		return nil
	}
	top := &l.top
	place := top.terms.find(term)
	if place < 0 {
		if !s.addLight(top, term, count, weight) || sample == nil {
			return nil
		}
		if len(top.values) >= min(max(2*MaxTopValues, top.kept*3/2), maxTopValues) {
			s.trim(l, findColumn(sample.columns(l.name), l.name))
		}
		place = top.admit(term, s.series.slice, max(top.lightEstimate(term)-count, 0))
	}
	return &top.values[place]
}

// addLight counts series of a value without a place, and reports whether it has earned one. Each that was seen stands for weight.
func (s *sketches) addLight(top *topValues, term uint32, count, weight int) bool {
	const minSeen = 8
	if len(top.values) < MaxTopValues {
		return true
	}
	all := max(s.offered, s.expected)
	if top.light == nil {
		if all < maxSampleRows || s.offered < minSeen*minSeen*weight && weight > 1 {
			return false // the sample of rows tells as much
		}
		top.light = heavyhitters.NewCountMin(lightAccuracy, 0)
	}
	top.lightTotal += count
	estimate := float64(top.light.AddHash(spread(term), uint64(count)))
	sure := estimate - lightAccuracy.Epsilon*float64(top.lightTotal) - float64(minSeen*weight)
	return sure >= top.threshold*float64(all) || s.earnsPlace(top, term, int(estimate)-minSeen*weight/2, all)
}

func (s *sketches) earnsPlace(top *topValues, term uint32, series, all int) bool {
	return hasShare(series, all, turnoverShare) && (hasShare(series, all, admitShare) || s.isMet && top.steady.find(term) < 0)
}

func (top *topValues) lightEstimate(term uint32) int {
	if top.light == nil {
		return 0
	}
	return max(int(top.light.AddHash(spread(term), 0))-int(top.light.Noise()), 0)
}

// admit gives a value a place, and returns it.
func (top *topValues) admit(term uint32, slice uint64, missed int) int {
	v := topValue{series: NewWindow(labelPrecision, slice*TicksPerSlice), offered: missed, since: slice, missed: missed}
	top.values = append(withRoom(top.values, 1), v)
	top.threshold = cmp.Or(top.threshold, admitShare)
	return top.terms.add(term)
}

// seed admits the heaviest values of a whole table, whose series are about to be added.
func (top *topValues) seed(c *column, tick uint64) {
	heaviest, all := c.heaviest()
	for n, v := range heaviest {
		if n >= MaxTopValues && !hasShare(v.series, all, admitShare) {
			if !hasShare(v.series, all, turnoverShare/2) {
				break
			}
			top.steady.add(c.terms[v.code])
			continue
		}
		at := top.admit(c.terms[v.code], tick/TicksPerSlice, 0)
		top.values[at].since, top.values[at].text, top.kept = 0, c.texts[v.code], n+1
		now := &top.values[at].series.now
		now.skipsList = v.series >= now.maxListed()
		top.threshold = min(1.25*float64(v.series)/float64(all), admitShare)
	}
}

// topCounts estimates the series of each value that has a place.
func (s *sketches) topCounts(l *labelSketch, sample *column) []int {
	// The sample has series that a value's window lacks: from before it had a place, unless they came again.
	type rows struct{ earlier, notBack, back int }
	sampled := make([]rows, len(l.top.values))
	places := make([]int, len(sample.terms))
	for code, term := range sample.terms {
		places[code] = l.top.terms.find(term)
	}
	for i, r := range sample.rows {
		if place, now := places[sample.codes[i]], s.series.slice; place >= 0 {
			switch seen, since := now-uint64(r.silentSlices(now*TicksPerSlice)), l.top.values[place].since; {
			case seen < since:
				sampled[place].earlier += r.weight()
			case seen == since:
				sampled[place].notBack += r.weight()
			case uint16(since*TicksPerSlice+TicksPerSlice-1)-r.born <= MaxAge:
				sampled[place].back += r.weight()
			}
		}
	}
	counts, all := make([]int, len(sampled)), s.coarse.union()
	for i, r := range sampled {
		v := &l.top.values[i]
		counted, missed := countSample(v.series.union(), all, s.seriesCount()), v.missed
		if v.stillMissed = missed; v.since < s.series.slice {
			missed = missed * r.notBack / max(r.notBack+r.back, 1)
		} else if missed > 0 {
			// The missed series may have come again, so the value has no more than its share
			// of what was offered. The sample tells if only those of other values were repeated.
			if share := v.offered * s.series.now.Count() / max(s.offered, 1); 2*share >= r.notBack {
				missed = min(missed, max(share-counted, 0))
			}
			v.stillMissed = missed
		}
		counts[i] = min(max(counted+missed+r.earlier, v.floor), s.seriesCount())
	}
	return counts
}

// countSample estimates a part of all series, also if it was given only a sample of them.
func countSample(part, all *HyperLogLog, series int) int {
	sampled := part.countSampled(part.level)
	if part.level == 0 || sampled < minToScale {
		return part.Count()
	}
	return max(part.Count(), sampled*series/max(all.countSampled(part.level), 1))
}

// trim leaves a place to the heaviest values, and to all that are heavy in the window or in this slice.
func (s *sketches) trim(l *labelSketch, sample *column) {
	top, counts := &l.top, s.topCounts(l, sample)
	order := make([]int, len(counts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return counts[b] - counts[a] })
	terms, values := top.terms.keys, top.values
	top.terms, top.values = keySet{}, nil
	for n, i := range order {
		v := &values[i]
		if n == MaxTopValues-1 {
			top.threshold = min(1.25*float64(counts[i])/float64(max(s.seriesCount(), 1)), admitShare)
		}
		isKept := n < MaxTopValues || s.earnsPlace(top, terms[i], counts[i], s.seriesCount()) ||
			s.earnsPlace(top, terms[i], v.offered, max(s.offered, s.expected))
		if isKept && counts[i] > 0 && len(top.values) < maxTopValues-MaxTopValues {
			top.values = append(withRoom(top.values, 1), *v)
			top.terms.add(terms[i])
		} else if top.light != nil {
			top.light.AddHash(spread(terms[i]), uint64(max(v.offered-top.lightEstimate(terms[i]), 0)))
		}
	}
	top.kept = len(top.values)
}

// reviewTop brings every label's places up to date, at a tick of this slice or the next. The
// sample of rows shows the values that are heavy in the window, though they never were in one slice.
func (s *sketches) reviewTop(sample *table, tick uint64) {
	if s.lean {
		return
	}
	columns := sample.columns()
	for i := range s.labels {
		l := &s.labels[i]
		c := findColumn(columns, l.name)
		if len(c.rows) > 0 && len(l.top.values) >= MaxTopValues {
			s.admitFromSample(l, c, tick)
		}
		s.trim(l, c)
	}
}

func (s *sketches) admitFromSample(l *labelSketch, c *column, tick uint64) {
	tally := make([]struct{ rows, inSlice, returned, silent int }, len(c.terms))
	for i, r := range c.rows {
		v := &tally[c.codes[i]]
		if v.rows++; r.silentSlices(s.series.slice*TicksPerSlice) == 0 {
			v.inSlice += r.weight()
		}
		if r.silentSlices(tick) > 1 {
			v.silent += r.weight()
		} else if r.hasReturned(tick) {
			v.returned++
		}
	}
	top := &l.top
	top.steady = keySet{}
	for code, v := range tally {
		if code == 0 || v.rows < minToScale {
			continue
		}
		term := c.terms[code]
		place := top.terms.find(term)
		if v.silent == 0 && (place < 0 || v.returned > 0) {
			top.steady.add(term)
		}
		if place < 0 && len(top.values) < maxTopValues && (isHeavy(v.inSlice, s.seriesCount()) || hasShare(v.silent, s.seriesCount(), turnoverShare)) {
			// The count-min sketch is the better estimate, unless it began late.
			missed := top.lightEstimate(term)
			if missed < v.inSlice/4 {
				missed = v.inSlice
			}
			place = top.admit(term, s.series.slice, missed)
		}
		if place >= 0 && top.values[place].text == "" {
			top.values[place].text = c.texts[code]
		}
	}
}

func (top *topValues) startSlice(tick uint64) {
	top.light, top.lightTotal = nil, 0
	for i := range top.values {
		v := &top.values[i]
		isLarge := v.offered >= v.series.now.maxListed() || v.offered == 0 && v.series.now.skipsList
		v.series.Advance(tick)
		v.series.now.skipsList = isLarge
		v.offered, v.floor, v.missed = 0, 0, v.stillMissed
	}
}

func (top *topValues) bytes() int {
	bytes := top.terms.bytes() + top.steady.bytes() + cap(top.values)*int(unsafe.Sizeof(topValue{}))
	if top.light != nil {
		bytes += top.light.Bytes()
	}
	for i := range top.values {
		bytes += len(top.values[i].text) + top.values[i].series.Bytes()
	}
	return bytes
}
