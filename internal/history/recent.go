package history

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
)

const (
	recentPoints = 3 * window.TicksPerWindow
	// settlingPoints is how long a new tenant grows only because its targets are scraped in turn.
	settlingPoints = 4

	maxEnded = 2000

	traceBytes  = 192
	changeBytes = 48
	momentBytes = 64
)

// How many of the largest are held in memory, and how many of those go to disk.
var (
	heldAtMost   = map[kind]int{kindMetric: 5000, kindTeam: 10_000}
	storedAtMost = map[kind]int{kindMetric: 300, kindTeam: 1000}
	othersOf     = map[kind]kind{kindMetric: kindOtherMetric, kindTeam: kindOtherTeam}
)

// A name is that of a metric or a team.
type name struct {
	text   string
	isTeam bool
}

// recent is a tenant's last three windows, a point for each tick. It is in memory, so
// the pages that are open all day never read the disk, and work while that is full.
type recent struct {
	timeline
	names   map[uint64]name
	account *memory.Account
}

func newRecent(account *memory.Account) *recent {
	return &recent{timeline: timeline{traces: map[key]trace{}}, names: map[uint64]name{}, account: account}
}

// addPoint begins a point, at which every count is what it was.
func (r *recent) addPoint(m moment) {
	if r.moments = append(r.moments, m); len(r.moments) > recentPoints {
		r.moments = r.moments[1:]
		r.first++
	} else {
		r.account.Force(momentBytes)
	}
}

func traceSize(t trace) int {
	if len(t) == 0 {
		return 0
	}
	return traceBytes + changeBytes*len(t)
}

// set gives a count its value at the last point, and reports whether it is held.
func (r *recent) set(k key, c count) bool {
	old := r.traces[k]
	t := old.with(r.lastPoint(), c).since(r.first)
	growth := traceSize(t) - traceSize(old)
	isDetail := k.kind != kindTotal && k.kind != kindFinding
	if len(t) == 0 || growth > 0 && isDetail && !r.account.HasSpareRoom(growth) {
		delete(r.traces, k)
		r.account.Give(traceSize(old))
		return false
	}
	if growth != 0 || t.last() != old.last() {
		r.traces[k] = t
		r.account.Force(growth)
	}
	return true
}

// setDetails replaces the counts of metrics and teams. It keeps no name that isHidden.
func (r *recent) setDetails(d Details, isHidden func(metric string) bool) {
	listed := make(map[key]bool, len(r.traces))
	put := func(k key, n name, c count) {
		if listed[k] = r.set(k, c); !listed[k] {
			return
		}
		if _, known := r.names[k.name]; !known && (n.isTeam || !isHidden(n.text)) {
			r.names[k.name] = n
		}
	}
	putOthers := func(of kind, offered int) {
		k := key{kind: othersOf[of]}
		listed[k] = r.set(k, count{offered: offered})
	}
	for i, m := range d.Metrics {
		if i == heldAtMost[kindMetric] {
			putOthers(kindMetric, m.OfferedSeries)
			break
		}
		put(metricKey(m.Name), name{text: m.Name}, countOf(m))
	}
	for i, t := range d.Teams {
		if i == heldAtMost[kindTeam] {
			putOthers(kindTeam, t.OfferedSeries)
			break
		}
		put(teamKey(t.Team), name{t.Team, true}, count{t.OfferedSeries, t.ForwardedSeries})
	}
	for team, metrics := range d.TeamMetrics {
		for _, m := range metrics {
			put(teamMetricKey(team, m.Name), name{text: m.Name}, countOf(m))
		}
	}
	// In a flood of names, the small ones that have left the lists go at once.
	crowded, small := len(r.traces) > len(listed)+maxEnded, max(1, r.traces[key{}].peak()/maxEnded)
	for k, t := range r.traces {
		switch {
		case listed[k] || k.kind == kindTotal || k.kind == kindFinding:
		case crowded && t.peak() <= small:
			delete(r.traces, k)
			r.account.Give(traceSize(t))
		default:
			r.set(k, count{})
		}
	}
	if len(r.names) > len(r.traces) {
		r.dropUnusedNames()
	}
}

func countOf(m report.Metric) count { return count{m.OfferedSeries, m.ForwardedSeries} }

func (r *recent) dropUnusedNames() {
	used := map[uint64]name{}
	for k := range r.traces {
		if n, ok := r.names[k.name]; ok {
			used[k.name] = n
		}
	}
	r.names = used
}

// setFindings replaces the counts of findings.
func (r *recent) setFindings(counts map[key]count, before []key) {
	for _, k := range before {
		if _, ok := counts[k]; !ok {
			r.set(k, count{})
		}
	}
	for k, c := range counts {
		r.set(k, c)
	}
}

// lastChange returns the last point at which a count changed.
func (r *recent) lastChange() (point int) {
	for _, t := range r.traces {
		point = max(point, t.last().point)
	}
	return point
}

// largestAt returns the counts of a point that go to disk.
func (r *recent) largestAt(point int) []entry {
	entries, counts := make([]entry, 0, len(r.traces)), map[kind]int{}
	for k, t := range r.traces {
		if c := t.at(point); c != (count{}) {
			entries = append(entries, entry{k, c})
			counts[k.kind]++
		}
	}
	for of, most := range storedAtMost {
		if counts[of] <= most {
			continue
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.kind == othersOf[of] })
		slices.SortFunc(entries, func(a, b entry) int {
			return cmp.Or(cmp.Compare(a.kind, b.kind), b.offered-a.offered, cmp.Compare(a.name, b.name))
		})
		first := slices.IndexFunc(entries, func(e entry) bool { return e.kind == of })
		others := entry{key{kind: othersOf[of]}, count{offered: entries[first+most].offered}}
		entries = slices.Replace(entries, first+most, first+counts[of], others)
	}
	return entries
}

// growth is the offered series that a count has gained.
func (r *recent) growth(k key) int {
	t := r.traces[k]
	return t.last().offered - t.at(min(max(r.first, settlingPoints), r.lastPoint())).offered
}

// loadFormat1 reads the plots that a state folder of format 1 holds.
func (r *recent) loadFormat1(data []byte, step time.Duration) error {
	type savedTrace []struct{ P, O, F int }
	var saved struct {
		Times   []time.Time
		Points  int
		Total   savedTrace
		Metrics map[string]savedTrace
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	r.first, r.moments = saved.Points-len(saved.Times), nil
	for _, t := range saved.Times {
		r.moments = append(r.moments, moment{t, step})
	}
	load := func(k key, changes savedTrace) {
		var t trace
		for _, c := range changes {
			t = t.with(c.P, count{c.O, c.F})
		}
		r.traces[k] = t
		r.account.Force(traceSize(t))
	}
	load(key{}, saved.Total)
	for metric, changes := range saved.Metrics {
		load(metricKey(metric), changes)
		r.names[hash(metric)] = name{text: metric}
	}
	return nil
}
