package findings

import (
	"slices"

	"github.com/cardguard/cardguard/cardinality"
)

// Periods, in ticks.
const (
	window = cardinality.TicksPerWindow
	slice  = cardinality.TicksPerSlice
	// scrapeGap is the longest usual time between scrapes, and longestGap the
	// longest pause within one run of growth, unless it comes in minBursts bursts or more.
	scrapeGap  = cardinality.MeetingTicks
	longestGap = 12
	minBursts  = 3
	// patience is how long growth must go on past the thresholds. A step is over by
	// then, and a finding still comes within the promised quarter window.
	patience = slice - 1
	// recall is how far back the series within the window tell how many there were.
	recall = window + slice - 2
	// A rolling deploy that lasts longSpan can't nearly double what is within the
	// window, and one that lasts leakSpan can't raise it by half.
	longSpan = 70
	leakSpan = 110
)

// An explosion adds this many series. The first is a little under the promised
// thousand, for the error of a sample.
const (
	minAdded     = 900
	minLeakAdded = 75
)

// beyondDeploy is a growth that replacing each series once can't reach.
const beyondDeploy = 2.1

// Growth below a trickle's share of the recent rate, or a step's multiple of it, is no part of a run.
const trickle, step = 8, 10

// births counts series by their age in ticks.
type births []int

// sum returns the series from one age up to and including another.
func (b births) sum(youngest, oldest int) (n int) {
	for age := youngest; age <= oldest && age < len(b); age++ {
		n += b[age]
	}
	return n
}

// plus adds other to b, which it may change.
func (b births) plus(other births) births {
	b = append(b, make(births, max(len(other)-len(b), 0))...)
	for age, n := range other {
		b[age] += n
	}
	return b
}

// run returns the ages, youngest first, of the ticks in the latest run of growth, whose pauses may be up to longest.
// A trickle far below the recent rate, a step far above it and a pause that is out of character all end a run.
func (b births) run(oldest, longest int) (ages []int) {
	recent := b.sum(0, patience)
	if recent == 0 {
		return nil
	}
	peak := 0
	for age, n := range b[:max(min(len(b), oldest+1), 0)] {
		if n*trickle*patience < recent {
			continue
		}
		if len(ages) > 0 && age-ages[len(ages)-1] > longest+1 || age > patience && n > step*peak {
			break
		}
		ages, peak = append(ages, age), max(peak, n)
	}
	if len(ages) == 0 {
		return nil
	}
	bursts := splitAtPauses(ages, longestGap)
	if n := b.recurring(bursts); n >= minBursts {
		return slices.Concat(bursts[:n]...)
	}
	ages = bursts[0]
	usual := usualPause(ages)
	for i := 1; i < len(ages); i++ {
		pause, since := ages[i]-ages[i-1]-1, ages[i-1]+1
		// A smaller step shows by the lull after it.
		isStep := pause > usual+1 && since > scrapeGap && b.sum(ages[i], ages[i]+scrapeGap-1)*since > 3*scrapeGap*b.sum(0, since-1)
		if isStep || pause > 2*usual+scrapeGap {
			return ages[:i]
		}
	}
	return ages
}

// splitAtPauses cuts a run wherever it has waited for longer than some ticks.
func splitAtPauses(ages []int, longest int) (parts [][]int) {
	for i, age := range ages {
		if i == 0 || age-ages[i-1]-1 > longest {
			parts = append(parts, nil)
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], age)
	}
	return parts
}

// recurring counts the latest bursts that are alike in size and in the pause after them.
func (b births) recurring(bursts [][]int) (n int) {
	size := func(i int) int { return b.sum(bursts[i][0], slices.Max(bursts[i])) }
	pause := func(i int) int { return bursts[i][0] - slices.Max(bursts[i-1]) }
	isAlike := func(a, b int) bool { return a <= 2*b && b <= 2*a }
	// The newest may be under way, and so be small.
	for n = 1; n < len(bursts) && size(0) <= 2*size(1) && isAlike(size(n), size(1)) && isAlike(pause(n), pause(1)); {
		n++
	}
	return n
}

// usualPause returns the second-longest wait within a run: one that has recurred.
func usualPause(ages []int) int {
	var longest, second int
	for i := 1; i < len(ages); i++ {
		pause := ages[i] - ages[i-1] - 1
		longest, second = max(longest, pause), max(second, min(longest, pause))
	}
	return second
}

// leadIn returns the ticks before a run in which its growth was already gathering pace.
func (b births) leadIn(onset, oldest int) int {
	first := onset
	for end := onset; end >= patience && end+slice <= oldest; end += slice {
		before, after := b.sum(end+1, end+slice), b.sum(end-patience, end)
		if before*12 < after || before*10 >= after*8 {
			break
		}
		for first = min(end+slice, len(b)-1); b[first] == 0; {
			first--
		}
	}
	return first - onset
}

// trend is a run of growth of one metric, or of several together.
type trend struct {
	// births ends at the run's first tick.
	births births
	// before and now are the series before the run and within the window.
	before, now int
	// older is how many of now are older than the run. It is below before where series have ended.
	older int
	// leadIn is the ticks, and leadInSeries the part of before, of a slow beginning ahead of the run.
	leadIn, leadInSeries int
	// rising is true if the count is known to have risen over the last window.
	rising bool
	// isLevel is true if the run is known not to have raised the count.
	isLevel bool
	// sinceStart is true if the run may be older than the guard's view of it.
	sinceStart bool
	// isFresh is true if there was no steady past before the run.
	isFresh bool
}

// trendOf compares a metric with its past. Ages above oldest belong to the guard's start.
func trendOf(g cardinality.Growth, past curve, tick uint64, oldest int) (t trend, ok bool) {
	longest := window
	if g.Metric == "" {
		longest = longestGap // new services bring their metric names in bursts too
	}
	ages := births(g.Births).run(oldest, longest)
	if len(ages) < 3 || ages[len(ages)-1] < patience || ages[0] > usualPause(ages)+scrapeGap {
		return trend{}, false
	}
	since := func(onset int) trend {
		t := trend{births: slices.Clone(g.Births[:onset+1]), now: g.Series, sinceStart: onset+scrapeGap >= oldest}
		t.isFresh = t.sinceStart || g.Age <= onset+slice
		t.older = g.Old + births(g.Births).sum(onset+1, len(g.Births))
		t.before = t.older
		return t
	}
	onset := ages[len(ages)-1]
	t = since(min(onset, max(recall, past.span(tick))))
	if earlier, known := past.at(tick, t.onset()); known {
		// The history is the better count, unless a step came between its point and the run.
		if ratio(t.older, earlier) < 1.15 {
			t.before = earlier
		}
		t.findLeadIn(g.Births, past, tick, oldest)
		lately, _ := past.at(tick, window)
		t.rising = ratio(past.latest(), lately) >= 1.05
	}
	if ratio(t.now, t.before) >= 1.25 {
		return t, true
	}
	// Steady churn doesn't raise the count, but shows in how few series are old.
	if churn := since(min(onset, recall)); onset >= window-scrapeGap && churn.hasDoubled() {
		churn.isLevel = !churn.sinceStart
		return churn, true
	}
	return t, false
}

// findLeadIn looks for a slow beginning ahead of the run, whose series may have expired by now.
func (t *trend) findLeadIn(all births, past curve, tick uint64, oldest int) {
	ticks := all.leadIn(t.onset(), oldest)
	lasting := t.older - all.sum(t.onset()+1, t.onset()+ticks)
	if t.onset()+ticks >= window-scrapeGap {
		ticks += slice / 2
	}
	if calm, known := past.at(tick, t.onset()+ticks); known && ratio(t.before, max(calm, lasting)) > 1.05 {
		t.leadIn, t.leadInSeries = ticks, t.before-max(calm, lasting)
	} else if first := all.sum(t.onset()+1, t.onset()+scrapeGap); t.before == t.older && first*trickle < all.sum(max(t.onset()-scrapeGap, 0), t.onset()) {
		t.leadInSeries = first // the scrape in which it began had only a few
	}
}

func ratio(a, b int) float64 { return float64(a) / float64(max(b, 1)) }

// onset returns the age of the run.
func (t *trend) onset() int { return len(t.births) - 1 }

func (t *trend) added() int { return t.now - t.before }

func (t *trend) add(other *trend) {
	t.leadIn = max(t.onset()+t.leadIn, other.onset()+other.leadIn) - max(t.onset(), other.onset())
	t.births = t.births.plus(other.births)
	t.before, t.now, t.older = t.before+other.before, t.now+other.now, t.older+other.older
	t.leadInSeries += other.leadInSeries
	t.rising = t.rising || other.rising
}

// earlier returns the series as they stood when the wait for more growth began.
func (t *trend) earlier() int { return t.older + t.births.sum(patience, t.onset()) }

// hasDoubled is true once the series doubled a while ago, and have passed what a
// rolling deploy can reach by replacing each of them once.
func (t *trend) hasDoubled() bool {
	least := beyondDeploy
	if t.onset() >= longSpan {
		least = 1.9
	}
	return ratio(t.earlier(), t.before) >= 1.8 && ratio(t.now, t.before) >= least
}

func (t *trend) leaks() bool {
	return t.onset() >= leakSpan && t.rising && ratio(t.now, t.before) >= 1.5
}

// keepsGrowing is true if the next series are not overdue, and the growth is not dying away.
func (t *trend) keepsGrowing() bool {
	ages := t.births.run(t.onset(), window)
	if len(ages) < 3 {
		return false
	}
	pause := usualPause(ages)
	lately := max(pause+1, scrapeGap)
	// A lull says little if the run has come back from one as deep.
	latest, span := t.births.sum(0, lately), lately
	for age := lately + 1; age+lately < t.onset(); age++ {
		if then := t.births.sum(age, age+lately); then > 0 && then <= latest {
			span = 2 * lately
		}
	}
	isBrisk := func(ticks int) bool { return 3*t.births.sum(0, ticks)*t.onset() >= t.births.sum(0, t.onset())*ticks }
	return ages[0] <= pause+1 && (isBrisk(lately) || isBrisk(span))
}

func (t *trend) isExplosion() bool {
	return t.keepsGrowing() && (t.hasDoubled() && t.earlier()-t.before+t.leadInSeries >= minAdded || t.leaks() && t.added() >= minLeakAdded)
}

// baseline returns the series that there were, or would have been, without the run.
func (t *trend) baseline() int {
	if !t.sinceStart {
		return t.before - t.leadInSeries
	}
	return max(t.before-t.births.sum(0, t.onset())*startTicks/t.onset(), 0)
}
