package teams

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

const (
	// maxSample is the most series of one team that are kept. Below it the team's count is
	// exact, and above it has a standard error of at most 1.1%.
	maxSample = 16 << 10
	// maxInAll bounds a tenant's samples together, and so the work of a tick.
	maxInAll = 256 << 10
	// Even when room is short, any team may keep minSample, and a tenant's first teams minInAll.
	minSample, minInAll = 16, 2048
	maxTeams            = 20_000
	maxLevel            = 32

	maxExamples      = 5
	maxExampleLength = 1000

	teamBytes, entryBytes, reasonBytes = 768, 48, 128
)

// Overflow is the team of the series whose own found no room.
const Overflow = "__overflow__"

// Cause is why series are left out, and whose they are. Its strings are kept.
type Cause struct {
	Team, Metric, Rule string
	// Refused is true for a limit's refusal, and false for a rewrite's drop.
	Refused bool
}

// LeftOut estimates the series that one tenant offered and that were dropped or refused.
//
// It keeps each team's ids as long as they are few. Then it keeps those whose hash begins
// with so many zeros, and scales. So in an explosion most series cost one comparison. Unlike a
// HyperLogLog, a sample can forget a series that is admitted after all. It is safe for concurrent use.
type LeftOut struct {
	account *memory.Account

	mu sync.Mutex
	// teams is keyed by a hash, since names come and go: see ForgetValues.
	teams           map[uint64]*team
	entries         int
	slice, prunedAt uint32
}

// NewLeftOut returns an estimate of nothing.
func NewLeftOut(account *memory.Account) *LeftOut {
	return &LeftOut{account: account, teams: map[uint64]*team{}}
}

func hash(name string) uint64 { return xxh3.HashString(name) }

// Notes takes the series of one write. Call Done before anything else of the LeftOut.
type Notes struct {
	l     *LeftOut
	cause Cause
	team  *team
	// byKey has recent teams by a key that admission gives, which spares comparing and hashing names.
	byKey [64]struct {
		key  uint64
		team *team
	}
}

// Notes begins a write.
func (l *LeftOut) Notes() Notes {
	l.mu.Lock()
	return Notes{l: l}
}

// Done ends a write.
func (n *Notes) Done() { n.l.mu.Unlock() }

func (n *Notes) teamOf(name string) *team {
	if n.team == nil || name != n.cause.Team {
		n.team, n.cause.Team = n.l.teamOf(hash(name)), name
	}
	return n.team
}

// Add notes a series, which must be done in every slice in which it is offered.
// It reports whether the series is wanted as an example.
func (n *Notes) Add(id series.ID, cause Cause) (wanted bool) {
	l, t := n.l, n.teamOf(cause.Team)
	// The name of a dropped series' team may be a value that the rewrite removes.
	if n.cause = cause; cause.Refused && !t.named {
		t.name, t.named = cause.Team, true
	}
	if t.passesOver(id) {
		return false
	}
	l.add(t, id, reason{cause.Metric, cause.Rule, cause.Refused}, l.slice)
	return cause.Refused && t.placeFor(id, cause.Metric, l.slice) >= 0 && l.account.HasSpareRoom(maxExampleLength)
}

// passesOver is true for most series of an explosion.
func (t *team) passesOver(id series.ID) bool {
	return len(t.examples) == maxExamples && !t.sample.takes(id) && !t.next.takes(id)
}

// Example keeps the series that was added last. ls must lack the values that rewrites remove.
func (n *Notes) Example(id series.ID, ls series.Labels) {
	text := ls.String()
	if len(text) > maxExampleLength {
		text = strings.ToValidUTF8(text[:maxExampleLength], "") + "…"
	}
	n.l.resize(n.team, func() {
		n.team.addExample(example{report.Refusal{Series: text, Rule: n.cause.Rule}, id, n.cause.Metric, n.l.slice})
	})
}

func (l *LeftOut) teamOf(key uint64) *team {
	if t := l.teams[key]; t != nil {
		return t
	}
	t := &team{sample: newSample()}
	if key == hash(Overflow) {
		t.name, t.named = Overflow, true
	} else if len(l.teams) >= maxTeams || !l.account.HasSpareRoom(teamBytes) {
		return l.teamOf(hash(Overflow))
	}
	l.teams[key] = t
	l.account.Force(t.bytes())
	return t
}

// resize keeps the account in step with a change to a team.
func (l *LeftOut) resize(t *team, change func()) {
	bytes, entries := t.bytes(), t.len()
	change()
	if l.entries += t.len() - entries; t.bytes() != bytes {
		l.account.Force(t.bytes() - bytes)
	}
}

func (l *LeftOut) add(t *team, id series.ID, why reason, slice uint32) {
	// Until admission knows a team, it gives the team's dropped series none.
	if !why.refused {
		if none := l.teams[hash("")]; none != nil && none != t {
			l.resize(none, func() { none.remove([]series.ID{id}) })
		}
	}
	for _, s := range [...]*sample{t.sample, t.next} {
		if !s.takes(id) {
			continue
		}
		l.resize(t, func() {
			before := s.len()
			if s.add(id, why, slice); s.len() > before && l.isTooLarge(t, s) {
				s.raiseTo(s.level + 1)
			}
		})
	}
}

// isTooLarge makes the teams with more than their share give way when room is short.
func (l *LeftOut) isTooLarge(t *team, s *sample) bool {
	switch {
	case s.len() <= minSample || s.len() <= minInAll && (l.entries <= minInAll || t.name == Overflow) || s.level == maxLevel:
		return false
	case s.len() > maxSample:
		return true
	case s.len() < l.entries/len(l.teams)/2:
		return false
	}
	return l.entries > maxInAll || !l.account.HasSpareRoom(entryBytes)
}

// keys puts the team "" first, so that whoever merges a series under it and under a real team keeps the second.
func (l *LeftOut) keys() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	keys := slices.Collect(maps.Keys(l.teams))
	if i := slices.Index(keys, hash("")); i > 0 {
		keys[0], keys[i] = keys[i], keys[0]
	}
	return keys
}

// MoveTo sets the clock. It never moves back.
func (l *LeftOut) MoveTo(tick uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slice = max(l.slice, uint32(window.SliceOf(tick)))
}

// Prune is for every tick. It forgets the series that have been silent for a window,
// and those that are admitted now. Calls must not overlap.
func (l *LeftOut) Prune(isAdmitted func(series.ID) bool) {
	l.mu.Lock()
	slice := l.slice
	newSlice, few := slice > l.prunedAt, l.entries <= 2*maxSample && len(l.teams) <= 1000
	l.prunedAt = slice
	l.mu.Unlock()
	if !newSlice && !few {
		return
	}

	var ids []series.ID
	for _, key := range l.keys() {
		l.mu.Lock()
		t := l.teams[key]
		ids = t.appendIDs(ids[:0])
		l.mu.Unlock()
		// Admission is asked without the lock, which writes wait for.
		ids = slices.DeleteFunc(ids, func(id series.ID) bool { return !isAdmitted(id) })

		l.mu.Lock()
		l.resize(t, func() {
			if t.remove(ids); newSlice {
				t.expire(slice)
			}
		})
		if t.len()+len(t.examples) == 0 {
			l.account.Give(t.bytes())
			delete(l.teams, key)
		}
		l.mu.Unlock()
	}
}

// ForgetValues drops the examples and the names of teams. Those return as series are refused again.
func (l *LeftOut) ForgetValues() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, t := range l.teams {
		l.resize(t, func() { t.examples = nil })
		if key != hash(Overflow) {
			t.name, t.named = "", false
		}
	}
}

// Count is left-out series.
type Count struct{ Dropped, Refused int }

func (c Count) plus(other Count) Count {
	return Count{c.Dropped + other.Dropped, c.Refused + other.Refused}
}

// ByTeam returns the counts by team. A team that has nothing but dropped series is known only
// if it is among the admitted ones, and is otherwise counted as the team "".
func (l *LeftOut) ByTeam(admitted []string) map[string]Count {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make(map[string]Count, len(l.teams))
	if len(l.teams) == 0 {
		return counts
	}
	names := map[*team]string{}
	for _, name := range admitted {
		if t := l.teams[hash(name)]; t != nil {
			names[t] = name
		}
	}
	for _, t := range l.teams {
		name := cmp.Or(names[t], t.name)
		counts[name] = counts[name].plus(t.total())
	}
	return counts
}

// OfTeam returns one team's counts by metric, and some of its refused series.
func (l *LeftOut) OfTeam(name string) (byMetric map[string]Count, examples []report.Refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	byMetric = map[string]Count{}
	if t := l.teams[hash(name)]; t != nil {
		for why, tally := range t.sample.reasons {
			byMetric[why.metric] = byMetric[why.metric].plus(t.sample.count(tally))
		}
		for _, e := range t.examples {
			examples = append(examples, e.Refusal)
		}
	}
	return byMetric, examples
}
