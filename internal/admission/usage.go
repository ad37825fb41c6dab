package admission

import (
	"cmp"
	"iter"
	"maps"
	"math/bits"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/series"
)

// Counts reads what a controller forwards, by metric and team. It changes nothing.
type Counts struct {
	mu     *sync.RWMutex // the controller's, which guards the rest
	groups *groups
	index  *index
}

// Usage is what is forwarded of one metric or team, or of all.
type Usage struct {
	Name      string
	Forwarded int
	// Held counts the offered series that are forwarded or merged.
	Held int
	// SamplesPerTick counts all offered samples, and ForwardedPerTick those of the held series.
	SamplesPerTick, ForwardedPerTick float64
	// Unaltered is true if every offered series of a metric, or of all, is forwarded
	// as it is, so that Forwarded is also the exact number of offered series.
	Unaltered bool
}

// add counts a group of a metric or team that was first seen at since.
func (u *Usage) add(s *groups, g *group, since float64) {
	u.Forwarded, u.Held = u.Forwarded+int(g.forwarded), u.Held+int(g.held)
	if ticks := s.now - max(since, s.readAt[0]); ticks > 0 {
		rate := float64(s.recentSamples(g)) / ticks
		u.SamplesPerTick += rate
		if !g.dropped {
			u.ForwardedPerTick += rate
		}
	}
}

func (s *groups) isUnaltered(m *metric) bool { return s.slice >= max(m.alteredUntil, s.inexactUntil) }

// Health says what a lack of memory costs.
type Health struct {
	// Exact is false while the counts miss series that were forwarded untracked.
	Exact bool
	// MemoryFull is true if a series was lately untracked or refused for lack of memory.
	MemoryFull bool
}

// Health returns the present health.
func (c Counts) Health() Health {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return Health{Exact: c.groups.slice >= c.groups.inexactUntil, MemoryFull: c.groups.slice < c.groups.fullUntil}
}

// IsEmpty reports whether no series is forwarded or was lately refused.
func (c Counts) IsEmpty() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.groups.metrics)+c.index.inherited.Len() == 0
}

// Holds reports whether an offered series is forwarded or merged.
func (c Counts) Holds(id series.ID) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	own := c.index.classOf(&c.index.outputs, id)
	return own.exists() && own.Action == Forward || c.index.sources.Get(uint64(id)) != 0
}

// Total returns the usage of the whole tenant, without Held and ForwardedPerTick.
func (c Counts) Total() Usage {
	c.mu.RLock()
	defer c.mu.RUnlock()
	total := Usage{Unaltered: c.groups.isUnaltered(c.groups.all.metric)}
	total.add(c.groups, &c.groups.all, 0)
	total.Forwarded, total.ForwardedPerTick = c.index.outputs.Len(), 0
	return total
}

// Forwarded returns the forwarded series of a metric. Unlike Metric, it takes no time.
func (c Counts) Forwarded(metricName string) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if m := c.groups.metricNamed(metricName); m != nil {
		return m.forwarded
	}
	return 0
}

// ForwardedOfTeam is Forwarded within one team.
func (c Counts) ForwardedOfTeam(metricName, team string) int {
	of := func(g *group) bool { return g.metric.name == metricName && *g.team.name.Load() == team }
	return cmp.Or(c.metricsOf(of)...).Forwarded
}

// ForwardedWhere returns the forwarded series of the metrics whose name passes a test.
func (c Counts) ForwardedWhere(test func(metricName string) bool) (series int) {
	for m := range reading(c.mu, maps.Values(c.groups.metrics)) {
		if test(m.name) {
			series += m.forwarded
		}
	}
	return series
}

// Metrics returns the usage of every metric, in no order. A flood of names leaves out the smallest.
func (c Counts) Metrics() []Usage {
	least := c.leastListed()
	return c.metricsOf(func(g *group) bool { return g.metric.forwarded >= least })
}

// leastListed returns the forwarded series that a metric needs to be in a list: 0, unless there are too many.
func (c Counts) leastListed() int {
	var byBits [bits.UintSize]int
	for m := range reading(c.mu, maps.Values(c.groups.metrics)) {
		byBits[bits.Len(uint(max(m.forwarded, 0)))]++
	}
	room := c.groups.Series.MaxListed()
	for length, metrics := range slices.Backward(byBits[:]) {
		if room -= metrics; room < 0 {
			return 1 << length
		}
	}
	return 0
}

// TeamMetrics returns the usage of every metric within each of these teams, in no order.
func (c Counts) TeamMetrics(teams []string) map[string][]Usage {
	byTeam, least := map[string]map[*metric]*Usage{}, c.leastListed()
	for _, name := range teams {
		byTeam[name] = map[*metric]*Usage{}
	}
	for g := range c.eachGroup() {
		if usages := byTeam[*g.team.name.Load()]; usages != nil && g.metric.forwarded >= least {
			usageIn(usages, g.metric, g.metric.name).add(c.groups, g, max(g.metric.since, g.team.since))
		}
	}
	all := map[string][]Usage{}
	for name, usages := range byTeam {
		all[name] = listOf(usages)
	}
	return all
}

// Metric returns the usage of one metric.
func (c Counts) Metric(name string) Usage {
	return cmp.Or(append(c.metricsOf(func(g *group) bool { return g.metric.name == name }), Usage{Name: name})...)
}

func (c Counts) metricsOf(wanted func(*group) bool) []Usage {
	usages := map[*metric]*Usage{}
	for g := range c.eachGroup() {
		if wanted(g) {
			u := usageIn(usages, g.metric, g.metric.name)
			u.Unaltered = c.groups.isUnaltered(g.metric)
			u.add(c.groups, g, g.metric.since)
		}
	}
	return listOf(usages)
}

// Teams returns the usage of every team, in no order. Those that there was no memory for are one, named [policy.Overflow].
func (c Counts) Teams() []Usage {
	usages := map[string]*Usage{}
	for g := range c.eachGroup() {
		name := *g.team.name.Load()
		usageIn(usages, name, name).add(c.groups, g, g.team.since)
	}
	return listOf(usages)
}

func (c Counts) eachGroup() iter.Seq[*group] {
	return reading(c.mu, func(yield func(*group) bool) {
		for id := 0; id < len(c.groups.list); id++ {
			if g := c.groups.list[id]; g != nil && !yield(g) {
				return
			}
		}
	})
}

func usageIn[K comparable](usages map[K]*Usage, key K, name string) *Usage {
	u := usages[key]
	if u == nil {
		u = &Usage{Name: name}
		usages[key] = u
	}
	return u
}

func listOf[K comparable](usages map[K]*Usage) []Usage {
	all := make([]Usage, 0, len(usages))
	for _, u := range usages {
		all = append(all, *u)
	}
	return all
}
