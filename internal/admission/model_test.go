package admission

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

var seeds = flag.Uint64("seeds", 6, "how many timelines to compare with the exact model")

// unit is one series, or for the metric h all the parts of a histogram.
type unit struct {
	metric, env, user string
	namespace, pod    int
}

func (u unit) names() []string {
	names := []string{u.metric + "{"}
	if u.metric == "h" {
		names = []string{`h_bucket{le="1",`, `h_bucket{le="+Inf",`, "h_sum{", "h_count{"}
	}
	for i := range names {
		names[i] += fmt.Sprintf(`instance="%d",namespace="%d"`, u.pod, u.namespace)
		for name, value := range map[string]string{"env": u.env, "user": u.user} {
			if value != "" {
				names[i] += fmt.Sprintf(",%s=%q", name, value)
			}
		}
		names[i] = labelsOf(names[i]).String()
	}
	return names
}

func (u unit) size() int { return map[bool]int{false: 1, true: 4}[u.metric == "h"] }

// model is admission written plainly: it keeps the labels of every series, and counts again for each verdict.
type model struct {
	limit, maxSeries, maxUsers, rewrite int
	slice                               int
	timestamp                           int64

	outputs   map[unit]*modelOutput
	sources   map[unit]modelSource
	inherited map[unit]int
	// These places, by namespace and for users, are kept for inherited series.
	kept      map[int]int
	keptUsers int
	pods      map[int]*modelPod
	ended     []*modelPod
}

type modelOutput struct {
	seen          int
	merged, stale bool
}

type modelSource struct {
	output unit
	seen   int
}

type modelPod struct {
	id, bornIn, size, lent int
	limit                  int // the one under which it ended: a later one doesn't count it
	born, second, endedAt  int64
	passes                 []int
}

func (p *modelPod) mayGrowTo(old *modelPod, largest int, now int64) int {
	isSoon := func(span int64) bool { return p.second == 0 || span <= 8*(p.second-p.born) }
	switch {
	case p.born <= old.endedAt && isSoon(old.endedAt-p.born):
		return 2 * largest
	case p.born <= old.endedAt && isSoon(now-old.endedAt):
		return largest
	}
	return 3 * largest / 2
}

var modelRewrites = []string{
	"",
	`rewrites: [{name: w, match: '{__name__=~"plain|h_.*"}', drop_labels: [user]}]`,
	`rewrites: [{name: w, except: [up], relabel_configs: [{target_label: env, replacement: a}]}]`,
	`rewrites: [{name: w, match: plain, drop: true}]`,
}

func (m *model) rules() string {
	return fmt.Sprintf(`%s
limits:
  - {name: users, match: folding, labels: [user], max_values: %d, overflow: fold, rollouts: 0}
  - {name: cap-%d, by: [namespace], max_series: %d}`, modelRewrites[m.rewrite], m.maxUsers, m.limit, m.maxSeries)
}

func (m *model) forget() {
	m.outputs, m.sources, m.pods, m.ended = map[unit]*modelOutput{}, map[unit]modelSource{}, map[int]*modelPod{}, nil
}

func (m *model) advance(slice int) {
	m.slice = slice
	maps.DeleteFunc(m.outputs, func(_ unit, o *modelOutput) bool { return slice-o.seen >= idtable.Lifetime })
	maps.DeleteFunc(m.sources, func(_ unit, s modelSource) bool { return slice-s.seen >= idtable.Lifetime })
	maps.DeleteFunc(m.inherited, func(_ unit, seen int) bool { return slice-seen >= idtable.Lifetime })
}

func (m *model) count(where func(unit, *modelOutput) bool) (n int) {
	for u, o := range m.outputs {
		if where(u, o) {
			n += u.size()
		}
	}
	return n
}

func (m *model) users() map[string]bool {
	users := map[string]bool{}
	for u := range m.outputs {
		if u.metric == "folding" && u.user != policy.Overflow {
			users[u.user] = true
		}
	}
	return users
}

func (m *model) hasRoomForUser(user string) bool {
	users := m.users()
	return users[user] || len(users)+m.keptUsers < m.maxUsers
}

// takeRoom finds places for a new output, first among those of ended pods.
func (m *model) takeRoom(u unit) bool {
	recent := func(passes []int) []int {
		return slices.DeleteFunc(slices.Clone(passes), func(slice int) bool { return m.slice-slice >= idtable.Lifetime })
	}
	pod, need := m.pods[u.pod], u.size()
	taken, spare, borrowed := m.count(func(other unit, o *modelOutput) bool {
		return other.namespace == u.namespace && (!o.stale || m.pods[other.pod].limit == m.limit)
	}), 0, map[*modelPod]int{}
	placesOf := func(old *modelPod) int {
		return m.count(func(other unit, o *modelOutput) bool {
			return o.stale && other.pod == old.id && other.namespace == u.namespace && old.limit == m.limit
		})
	}
	left, largest := need, 0
	taken += m.kept[u.namespace]
	for _, old := range m.ended {
		largest = max(largest, placesOf(old))
	}
	for _, old := range m.ended {
		places := placesOf(old)
		if places == 0 {
			continue
		}
		taken, spare = taken-old.lent, spare+places-old.lent
		isNew := pod.born > old.born+max(0, old.second-old.born)/2 && m.slice < pod.bornIn+idtable.Lifetime && pod.size < pod.mayGrowTo(old, largest, m.timestamp)
		if n := min(left, places-old.lent); n > 0 && isNew && len(recent(old.passes)) < 2 {
			borrowed[old], left = n, left-n
		}
	}
	if pod.size >= largest && taken+need <= m.maxSeries {
		return true
	}
	if taken-spare+need > m.maxSeries || left > 0 && taken+left > m.maxSeries {
		return false
	}
	for _, old := range m.ended {
		if old.lent += borrowed[old]; borrowed[old] > 0 && len(recent(old.passes)) >= len(recent(pod.passes)) {
			pod.passes = append(recent(old.passes), m.slice)
		}
	}
	return true
}

func (m *model) isInherited(in, out unit) bool {
	_, itself := m.inherited[in]
	_, folded := m.inherited[out]
	return itself || folded && out.user == policy.Overflow
}

// judge returns the output of a series that the rewrites keep, and whether it has room.
func (m *model) judge(in, out unit, mustFold bool) (_ unit, ok bool) {
	source, flowed := m.sources[in]
	former, wasFolded := m.outputs[source.output], source.output.user == policy.Overflow
	inherited := m.isInherited(in, out)
	if m.outputs[out] != nil || flowed && source.output == out || former != nil && !former.merged && !wasFolded || !flowed && inherited {
		return out, true
	}
	if out.metric == "folding" && out.user != policy.Overflow && (mustFold || !m.hasRoomForUser(out.user)) {
		out.user = policy.Overflow
		return m.judge(in, out, false)
	}
	return out, former != nil && (!wasFolded || out.user == policy.Overflow) || m.takeRoom(out)
}

// offer returns the series that leave for a unit.
func (m *model) offer(in unit) []string {
	out, ok := in, m.rewrite != 3 || in.metric != "plain"
	if m.rewrite == 1 && in.metric != "folding" {
		out.user = ""
	} else if m.rewrite == 2 {
		out.env = "a"
	}
	source, flowed := m.sources[in]
	wasFolded, rewritten := source.output.user == policy.Overflow, out
	if ok {
		if out, ok = m.judge(in, rewritten, false); !ok && wasFolded {
			out, ok = m.judge(in, rewritten, true)
		}
	}
	stays := ok && flowed && source.output == out
	if former := m.outputs[source.output]; former != nil && !stays && (!former.merged || m.rewrite == 3 && in.metric == "plain" || ok && (!wasFolded || out.user == policy.Overflow)) {
		delete(m.outputs, source.output)
	}
	if delete(m.sources, in); !ok {
		return nil
	}
	old := m.outputs[out]
	if old == nil && !flowed && m.isInherited(in, out) {
		m.kept[in.namespace] = max(0, m.kept[in.namespace]-in.size())
		if out.metric == "folding" && out.user != policy.Overflow && !m.users()[out.user] {
			m.keptUsers = max(0, m.keptUsers-1)
		}
	}
	if delete(m.inherited, in); !flowed && out.user == policy.Overflow {
		delete(m.inherited, out)
	}
	if old == nil && !flowed {
		m.pods[in.pod].size += in.size()
	}
	m.outputs[out], m.sources[in] = &modelOutput{seen: m.slice, merged: old != nil && (old.merged || !stays)}, modelSource{out, m.slice}
	return out.names()
}

// timeline drives a rig and the model alike.
type timeline struct {
	*rig
	model  *model
	random *rand.Rand
	pods   []int
	// keptUntil is when places are no longer kept for inherited series.
	keptUntil float64
}

func (t *timeline) compare(u unit) (flows bool) {
	t.Helper()
	if t.model.sources[u].output.user == policy.Overflow {
		for _, g := range t.guards {
			g.Recount() // a folded series asks for room only once a slice
		}
	}
	t.model.timestamp = t.timestamp + 15_000
	want := t.model.offer(u)
	if got := t.scrape(u.names()); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("in slice %d under\n%s\n%+v leaves as %v, want %v\n%s",
			t.slice(), t.model.rules(), u, got, want, t.guards[t.turn%len(t.guards)].Explain(labelsOf(u.names()[0]), nil).Reason)
	}
	return want != nil
}

func (t *timeline) scrapePod(id int) {
	t.scrape(numbered(`up{instance="%d"}`, id, id))
	if pod := t.model.pods[id]; pod == nil {
		t.model.pods[id] = &modelPod{id: id, born: t.timestamp, bornIn: t.slice()}
	} else if pod.second == 0 {
		pod.second = t.timestamp
	}
	for range t.random.IntN(10) {
		t.compare(unit{metric: []string{"plain", "folding", "h"}[t.random.IntN(3)], user: fmt.Sprint(t.random.IntN(5)), namespace: id % 2, pod: id})
	}
}

// endPod scrapes all that flows of a pod once more, and then marks it stale.
func (t *timeline) endPod(id int) {
	t.scrapePod(id)
	t.model.pods[id].limit = t.model.limit
	units := slices.SortedFunc(maps.Keys(t.model.sources), func(a, b unit) int { return slices.Compare(a.names(), b.names()) })
	markers := numbered(`up{instance="%d"}`, id, id)
	for _, u := range units {
		if u.pod == id && t.compare(u) {
			markers = append(markers, u.names()...)
			o := t.model.outputs[t.model.sources[u].output]
			o.stale = true
		}
	}
	t.scrape(stale(markers))
	t.model.pods[id].endedAt = t.timestamp
	t.model.ended = append(t.model.ended, t.model.pods[id])
}

func (t *timeline) changeRules() string {
	m := t.model
	switch t.random.IntN(4) {
	case 0:
		m.maxSeries, m.maxUsers = 10+t.random.IntN(50), 1+t.random.IntN(5)
	case 1:
		m.limit++
		clear(m.kept)
	default:
		m.rewrite = t.random.IntN(len(modelRewrites))
	}
	return m.rules()
}

func (t *timeline) step() {
	switch m := t.model; t.random.IntN(24) {
	case 0, 1:
		t.reload(t.changeRules())
	case 2:
		t.restart(t.changeRules())
	case 3:
		t.crash()
	case 4:
		if t.random.IntN(3) > 0 {
			break
		}
		t.join()
		for u := range m.inherited {
			m.inherited[u] = m.slice
		}
		for u, source := range m.sources {
			if source.output.user != policy.Overflow {
				m.inherited[u] = m.slice
			}
		}
		clear(m.kept)
		m.keptUsers, t.keptUntil = len(m.users()), t.now+window.TicksPerSlice
		for u, o := range m.outputs {
			if !o.stale {
				m.inherited[u] = m.slice
				m.kept[u.namespace] += u.size()
			}
		}
		m.forget()
	case 5, 6, 7, 8:
		i := t.random.IntN(len(t.pods))
		t.endPod(t.pods[i])
		t.pods[i] += len(t.pods)
	}
	t.wait(t.random.IntN(4))
	if t.model.advance(t.slice()); t.now >= t.keptUntil {
		t.model.kept, t.model.keptUsers = map[int]int{}, 0
	}
	for _, id := range t.pods {
		t.scrapePod(id)
	}
}

func TestAdmissionAgreesWithAnExactModel(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{maxSeries: 30, maxUsers: 3, inherited: map[unit]int{}, kept: map[int]int{}}
			m.forget()
			line := timeline{newRig(t, 1+2*int(seed%2), m.rules()), m, rand.New(rand.NewPCG(seed, 1)), []int{0, 1, 2, 3}, 0}
			for range 100 {
				line.step()
			}
		})
	}
}
