package timelines

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

var (
	seeds     = flag.Uint64("seeds", 24, "how many seeds the simulation runs")
	firstSeed = flag.Uint64("seed", 0, "the first of them")
)

// Faults fall between faultsFrom and faultsUntil. Sources stop at sourcesUntil, and all is sent by simulated.
const (
	faultsFrom   = 7 * time.Minute
	faultsUntil  = 17 * time.Minute
	sourcesUntil = 35 * time.Minute
	simulated    = 48 * time.Minute
)

// target is a source of a counter, two counters whose names say little or nothing, a gauge and a histogram.
type target struct {
	user         string
	offset, skew time.Duration
	// It has had count events, and has perScrape more at each scrape.
	count, perScrape, level float64
	bounds                  []string
	sender                  *sender
	// jump is added to its next timestamp alone.
	jump time.Duration
}

// sender has shards, each of which sends its queue in order and repeats what fails.
type sender struct {
	from        upstream.Sender
	shards      [2][]point
	pausedUntil [2]time.Time
}

type simulation struct {
	*rig
	random  *rand.Rand
	direct  promtest.Storage
	targets []*target
	senders []*sender
	events  map[time.Duration][]func()
	// drawn names the faults of this seed.
	drawn       []string
	hasMetadata bool
	// lostScrapes is how many scrapes' rise the faults may cost, and late the share of the sources that may be late.
	lostScrapes, late float64
	// lateFrom and lateUntil enclose the time in which a gauge may lack a sender, as it would for a direct reader.
	lateFrom, lateUntil time.Duration
	// changes are the times at which rules change, and losses those at which the guard loses what it holds.
	changes, losses []time.Duration
	// doubtful is the sum of the gauges whose stale markers may not fit in the storage when rules change.
	doubtful float64
	// swapsSenders is true if a lost folder lets senders with credentials take each other's series.
	swapsSenders bool
}

func TestSimulation(t *testing.T) {
	var all []uint64
	for seed := range *seeds {
		all = append(all, *firstSeed+seed)
	}
	simulate(t, all...)
}

// These seeds draw faults that fall within seconds of each other, which few do.
func TestFaultsThatFallTogether(t *testing.T) {
	simulate(t, 160, 363, 430, 483, 563, 626, 921, 1114, 1442, 1721, 1746, 1807, 1949, 1989, 2259, 2684, 3039, 3044, 3330, 3435, 4615, 4786, 5152, 6722, 6997)
}

func simulate(t *testing.T, seeds ...uint64) {
	for _, seed := range seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			s := &simulation{rig: newRig(t, dropUser), random: rand.New(rand.NewPCG(seed, 0)), events: map[time.Duration][]func(){}}
			s.drawFleet()
			s.drawFaults()
			s.run()
			s.judgeCounters()
			s.judgeQuantiles()
			s.judgeGauges()
			if t.Failed() {
				t.Logf("%d targets of %d senders, with %q", len(s.targets), len(s.senders), s.drawn)
			}
		})
	}
}

func (s *simulation) draws(fault string) bool {
	if s.random.IntN(3) > 0 {
		return false
	}
	s.drawn = append(s.drawn, fault)
	return true
}

func (s *simulation) between(from, until time.Duration) time.Duration {
	return from + time.Duration(s.random.Int64N(int64(until-from))).Truncate(time.Second)
}

func (s *simulation) schedule(do func()) time.Duration {
	at := s.between(faultsFrom, faultsUntil)
	s.events[at], s.drawn[len(s.drawn)-1] = append(s.events[at], do), fmt.Sprint(s.drawn[len(s.drawn)-1], " at ", at)
	return at
}

func (s *simulation) drawFleet() {
	s.hasMetadata = !s.draws("no metadata")
	spellings, tokens := s.draws("mixed spellings"), s.draws("several credentials")
	for n := range 2 {
		s.senders = append(s.senders, new(sender))
		if tokens {
			s.senders[n].from = token(fmt.Sprint("token ", n))
		}
	}
	for n := range 6 + s.random.IntN(4) {
		target := &target{
			user: strconv.Itoa(n), offset: s.between(0, interval), sender: s.senders[n%2], bounds: []string{"5", "50", "100"},
			count: float64(n / 2 % 2 * 1e6), perScrape: float64(10 + s.random.IntN(10)), level: float64(100 + s.random.IntN(100)),
		}
		if spellings && s.random.IntN(2) == 0 {
			target.bounds = []string{"5.0", "50.0", "100.0"}
		}
		s.targets = append(s.targets, target)
	}
}

func (s *simulation) drawFaults() {
	pick := func() *target { return s.targets[s.random.IntN(len(s.targets))] }
	if s.draws("a restart of a target") {
		target := pick()
		s.schedule(func() { target.count = 0 })
	}
	if s.draws("a skewed clock") {
		target := pick()
		target.skew = []time.Duration{-5 * time.Minute, -40 * time.Second, 40 * time.Second, 5 * time.Minute}[s.random.IntN(4)]
		s.drawn = append(s.drawn, fmt.Sprint(target.skew, " of ", target.user))
		s.lostScrapes, s.late, s.doubtful = s.lostScrapes+1, s.late+0.25, s.doubtful+target.level+10
	}
	if s.draws("a jumping clock") {
		target, jump := pick(), []time.Duration{9 * time.Minute, time.Hour}[s.random.IntN(2)]
		s.schedule(func() {
			// Unmerged, such a sample would silence its series, as it does over a direct connection.
			if s.rules != noRules && !s.willChangeRules(11*time.Minute) {
				target.jump = jump
			}
		})
	}
	if s.draws("a replay") {
		sender, lasts := s.senders[0], s.between(time.Minute, 7*time.Minute)
		at := s.schedule(func() { sender.pausedUntil = [2]time.Time{s.now.Add(lasts), s.now.Add(lasts + 3*time.Second)} })
		s.drawn = append(s.drawn, fmt.Sprint("for ", lasts))
		s.late, s.lateFrom, s.lateUntil = s.late+0.7, at-interval, at+lasts+time.Minute
	}
	if s.senders[0].from.Credentials != 0 && s.draws("a renewed token") {
		s.schedule(func() { s.senders[1].from = token("renewed") })
		s.lostScrapes += 2
	}
	if s.draws("a change of rules") {
		rules := []string{noRules, dropUser + "merges: [{match: other, as: max}]", "rewrites: [{name: b, drop_labels: [user, zone]}]"}[s.random.IntN(3)]
		from := s.schedule(func() { s.reload(rules) })
		at := from + s.between(time.Minute, 5*time.Minute)
		s.changes = []time.Duration{from, at}
		s.drawn = append(s.drawn, fmt.Sprint(rules, " until ", at))
		s.events[at] = append(s.events[at], func() { s.reload(dropUser) })
		s.lostScrapes += 4
	}
	for fault, happen := range []func(){s.restart, s.crash, s.loseFolder} {
		if s.draws([]string{"a clean restart", "a crash", "a lost folder"}[fault]) {
			if at := s.schedule(happen); fault > 0 {
				s.losses, s.lostScrapes = append(s.losses, at), s.lostScrapes+3
				// What was late has yet to be shown, and is lost with the rest.
				s.lostScrapes += s.late * float64(s.lateUntil-s.lateFrom+time.Minute) / float64(interval)
				s.swapsSenders = fault == 2 && s.senders[0].from.Credentials != 0
			}
		}
	}
	s.drawStorage()
}

func isNear(at time.Duration, times []time.Duration, within time.Duration) bool {
	return slices.ContainsFunc(times, func(t time.Duration) bool { return (at - t).Abs() <= within })
}

func (s *simulation) willChangeRules(within time.Duration) bool {
	return isNear(s.now.Sub(epoch), s.changes, within)
}

func (s *simulation) drawStorage() {
	isSlow, isChoosy := s.draws("a slow storage"), s.draws("a choosy storage")
	if isSlow {
		s.doubtful += 420 // a marker meets the sample that the storage took without saying so
	}
	var busyUntil time.Time
	s.fault = func(request *prompb.WriteRequest) (remotewrite.Answer, bool) {
		if isSlow && s.now.Before(busyUntil) {
			return remotewrite.Answer{Status: http.StatusServiceUnavailable}, false
		}
		if isSlow && s.random.IntN(25) == 0 {
			// It stores the request, but only after the guard has given up.
			busyUntil = s.now.Add(s.between(time.Second, 8*time.Second))
			return remotewrite.Answer{Status: http.StatusServiceUnavailable}, true
		}
		isUnwelcome := func(ts prompb.TimeSeries) bool {
			return labelOf(ts, series.NameLabel) == "unwelcome" && labelOf(ts, "user") == ""
		}
		if isChoosy && slices.ContainsFunc(request.Timeseries, isUnwelcome) {
			return remotewrite.Answer{Status: http.StatusBadRequest}, false
		}
		return remotewrite.Answer{Status: http.StatusNoContent}, true
	}
}

func (s *simulation) run() {
	for elapsed := time.Duration(0); elapsed < simulated; elapsed += time.Second {
		for _, happen := range s.events[elapsed] {
			happen()
		}
		if s.hasMetadata && elapsed%time.Minute == 0 && elapsed < sourcesUntil {
			s.declare(s.senders[1].from, map[string]model.MetricType{"hits": "counter", "faults": "counter", "pgpgin": "counter", "thread_count": "gauge", "work": "histogram"})
		}
		for _, target := range s.targets {
			if elapsed%interval == target.offset && elapsed < sourcesUntil {
				s.scrape(target)
			}
		}
		for _, sender := range s.senders {
			for shard := range sender.shards {
				s.sendShard(sender, shard)
			}
		}
		s.wait(time.Second)
	}
}

func (s *simulation) scrape(t *target) {
	t.count += t.perScrape
	at := s.now.Add(t.skew).UnixMilli()
	add := func(v float64, namesAndValues ...string) {
		ls := append([]string{"user", t.user, "zone", "z", series.NameLabel}, namesAndValues...)
		p := point{series.FromStrings(ls...), series.Sample{Timestamp: at + t.jump.Milliseconds(), Value: v}}
		shard := &t.sender.shards[series.NewHasher(1).ID(p.labels).Mixed()%2]
		*shard = append(*shard, p)
		// The direct copy has the true time of a sample whose clock has jumped.
		s.check(s.direct.Append(promtest.Series{Labels: labels.FromStrings(ls...), Samples: []promtest.Sample{{Timestamp: at, Value: v}}}))
	}
	add(t.count, "hits_total")
	add(t.count, "faults")
	add(t.count, "pgpgin")
	add(t.level+float64(s.random.IntN(10)), "thread_count")
	add(1, "unwelcome")
	for i, share := range []float64{1, 4, 8, 10} {
		add(t.count*share, "work_bucket", "le", append(t.bounds[:3:3], "+Inf")[i])
	}
	add(t.count*10, "work_count")
	t.jump = 0
}

func (s *simulation) sendShard(from *sender, shard int) {
	for queue := &from.shards[shard]; len(*queue) > 0 && !s.now.Before(from.pausedUntil[shard]); {
		n := min(len(*queue), 60)
		if s.try(from.from, (*queue)[:n]).Retryable() {
			return
		}
		if *queue = (*queue)[n:]; s.random.IntN(3) == 0 {
			return // the rest a second later
		}
	}
}

// both evaluates a query over the time in which all sources flow, whatever their clocks.
func (s *simulation) both(query string, each func(at time.Duration, merged float64, direct []float64)) {
	const from, until, step, near = 6 * time.Minute, sourcesUntil - 6*time.Minute, 5 * time.Second, 12
	direct := s.direct.Values(s, query, epoch.Add(from-near*step), epoch.Add(until), step)
	for i, merged := range s.stored.Values(s, query, epoch.Add(from), epoch.Add(until), step) {
		if each(from+time.Duration(i)*step, merged, direct[i:i+near+1]); s.Failed() {
			return
		}
	}
}

func (s *simulation) judgeCounters() {
	var perScrape float64
	for _, target := range s.targets {
		perScrape += target.perScrape
	}
	for metric, scale := range map[string]float64{"hits_total": 1, "faults": 1, "pgpgin": 1, "work_count": 10, `work_bucket{le="+Inf"}`: 10} {
		got, want := increaseOf(s, &s.stored, metric), increaseOf(s, &s.direct, metric)
		lostScrapes := s.lostScrapes
		if (metric == "faults" || metric == "pgpgin") && !s.hasMetadata {
			lostScrapes += 2 // its type is a guess, so it starts later, or passes for a gauge until a source comes or goes
		}
		if got > want*(1+1e-9) || got < want*(1-1e-9)-lostScrapes*perScrape*scale {
			s.Errorf("%s rose by %v, want %v: %.1f scrapes less", metric, got, want, (want-got)/perScrape/scale)
		}
		query := "sum(rate(" + metric + "[2m]))"
		s.both(query, func(at time.Duration, merged float64, _ []float64) {
			// A window can hold one scrape more of each source than it does on average.
			if most := perScrape * scale / interval.Seconds() * (1.15 + s.late); merged > most {
				s.Errorf("at %v %s is %v, want at most %v", at, query, merged, most)
			}
		})
	}
}

// isSwapped reports whether two senders' series may be mixed up at that time. A backlog or a slow clock reaches back that far.
func (s *simulation) isSwapped(at time.Duration) bool {
	reach := time.Minute
	if s.late > 0 {
		reach = 7 * time.Minute
	}
	return s.swapsSenders && isNear(at, s.losses[len(s.losses)-1:], reach)
}

func (s *simulation) judgeQuantiles() {
	const query = `histogram_quantile(0.5, sum by (le) (rate(work_bucket[2m])))`
	s.both(query, func(at time.Duration, merged float64, direct []float64) {
		// The parts of a histogram that changes labels do so a scrape apart, if their shards are.
		tolerance := 0.05
		if isNear(at, s.changes, 2*time.Minute+interval) {
			tolerance = 0.15
		}
		if want := direct[len(direct)-1]; math.Abs(merged-want) > want*tolerance && !s.isSwapped(at) {
			s.Errorf("at %v the median is %v, want %v", at, merged, want)
		}
	})
}

func (s *simulation) judgeGauges() {
	missing := 0
	s.both("sum(thread_count)", func(at time.Duration, merged float64, direct []float64) {
		least, most := slices.Min(direct)*0.95, slices.Max(direct)*1.05
		if at >= s.lateFrom && at <= s.lateUntil {
			least = 0
		}
		// Samples that a clock or a backlog puts into the past, under new labels, can't be taken out of the old.
		if isNear(at, s.changes, 11*time.Minute) {
			least, most = least-s.doubtful, most+s.doubtful
			if at >= s.lateFrom && at <= s.lateUntil {
				most *= 2
			}
		}
		// Sources that change labels in different shards are a few seconds apart, and a crash may fall in between.
		if isNear(at, s.changes, 20*time.Second) {
			least, most = least-420, most+420
		}
		losesMarkers := slices.ContainsFunc(s.losses, func(loss time.Duration) bool {
			return isNear(loss, s.changes, time.Minute) && at > loss-time.Minute && at < loss+6*time.Minute
		})
		if losesMarkers || s.isSwapped(at) {
			least, most = 0, most*2
		}
		if math.IsNaN(merged) {
			missing++
		} else if merged < least || merged > most {
			s.Errorf("at %v the gauge is %v, want %.0f to %.0f", at, merged, least, most)
		}
	})
	if missing > 12 {
		s.Errorf("the gauge is missing at %d steps", missing)
	}
}
