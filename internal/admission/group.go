package admission

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// group is the series of one metric and team that have the same places.
type group struct {
	samples uint64 // under groups.counting
	metric  *metric
	team    *team
	charges []charge
	// ending is set if the last sample of the series was a stale marker.
	ending *ending
	// limits is the digest of the limits under which the charges were worked out.
	limits uint64
	// dropped is true if the series are not forwarded.
	dropped bool

	// id is its place in the list. users counts classes and reservations.
	id    uint32
	users int32
	// forwarded counts the series that leave, and held those that arrive and have an entry.
	forwarded, held int32
	// readings are those of samples when the last slices began, oldest first.
	readings [window.SlicesPerWindow]uint64
}

// groupDraft is a group in the making, whose texts are borrowed.
type groupDraft struct {
	metric, team series.Label // with their terms
	charges      []charge
	ending       *ending
	limits       uint64
	dropped      bool
}

func (d *groupDraft) key() uint64 {
	key := series.Mix(d.metric.Term+d.limits+bit(d.dropped, 1), d.team.Term)
	for _, ch := range d.charges {
		key = series.Mix(key, ch.budget.key+ch.value+uint64(ch.flags))
	}
	if d.ending != nil {
		key = series.Mix(key, d.ending.id)
	}
	return key
}

func groupBytes(charges int) int { return 160 + 48*charges }

func (g *group) countForwarded(change int) {
	g.forwarded += int32(change)
	g.metric.forwarded += change
	if g.ending != nil {
		g.ending.series += change
	}
	for _, ch := range g.charges {
		ch.budget.count(ch, g.ending, change)
	}
}

// isOver reports whether a dry run would refuse the series. g may be nil.
func (g *group) isOver() bool {
	return g != nil && slices.ContainsFunc(g.charges, func(ch charge) bool { return ch.is(chargeOver) })
}

// hasEnded reports whether the target of the series has.
func (g *group) hasEnded() bool { return g.ending != nil && g.ending.open }

// notePeaks is called after a series has joined the group, and has left any other.
func (g *group) notePeaks() {
	for _, ch := range g.charges {
		ch.budget.peak = max(ch.budget.peak, ch.budget.used())
	}
}

// hasPlaceIn reports whether the group is charged to a budget, and not as one that a dry run would refuse. g may be nil.
func (g *group) hasPlaceIn(b *budget) bool {
	return g != nil && slices.ContainsFunc(g.charges, func(ch charge) bool { return ch.budget == b && !ch.is(chargeOver) })
}

// isOverIn reports whether a dry run would refuse the series for lack of room in a budget.
func (g *group) isOverIn(b *budget) bool {
	return slices.ContainsFunc(g.charges, func(ch charge) bool { return ch.budget == b && ch.is(chargeOver) })
}

type metric struct {
	name string
	// term is that of the name, and family that of the name which all parts of a histogram or summary would share.
	term, family      uint64
	forwarded, groups int
	since             float64
	// alteredUntil is the slice until which some offered series are not forwarded as they are.
	alteredUntil uint64
	// untrackedUntil is the slice until which a series of it may flow without an entry.
	untrackedUntil uint64
	// recheckUntil is the slice until which its series are misses, as a histogram of it has become mixed.
	recheckUntil uint64
	account      *memory.Account
	// lastCharges is shared by groups that differ only in their team.
	lastCharges []charge
}

func metricBytes(name string) int { return 152 + len(name) }

type team struct {
	key uint64
	// name is "" while it may be a value that a rewrite now removes.
	name          atomic.Pointer[string]
	groups, bytes int
	since         float64
}

func newTeam(key uint64, name string) *team {
	t := &team{key: key}
	t.name.Store(&name)
	return t
}

var (
	// noTeam has the series without the team label, and otherTeams those of the teams that there is no memory for.
	noTeam     = newTeam(0, "")
	otherTeams = newTeam(1, policy.Overflow)
	// unknownTeam is for series from a record that names none.
	unknownTeam = newTeam(2, "")
	fixedTeams  = [...]*team{noTeam, otherTeams, unknownTeam}
	// unlisted stands in for the groups that there is no memory for.
	unlisted = &group{metric: &metric{}, team: otherTeams}
)

// groups holds the groups, with their metrics and teams.
type groups struct {
	*env
	// list has nil at the free ids. Reports go through it, in about the order of memory.
	list    []*group
	free    []uint32
	byKey   idtable.Table
	metrics map[uint64]*metric
	teams   map[uint64]*team
	// counting guards the samples of every group. Unlike atomic additions, plain ones can wait for many cache lines at once.
	counting sync.Mutex

	// all stands for the tenant. Its samples include those of unlisted series.
	all group
	// readAt is when the readings of each group were taken.
	readAt [window.SlicesPerWindow]float64
	// inexactUntil and fullUntil are the slices until which a lack of memory shows in reports.
	inexactUntil, fullUntil uint64
}

func newGroups(e *env) groups {
	return groups{env: e, list: []*group{nil}, metrics: map[uint64]*metric{}, teams: map[uint64]*team{}, all: group{metric: &metric{}}}
}

// name fills in the metric and the team of a label set.
func (s *groups) name(d *groupDraft, ls series.Labels) {
	d.team = series.Label{}
	for i := range ls {
		l := &ls[i]
		if l.Name == series.NameLabel {
			d.metric = series.Label{Value: l.Value, Term: s.Hasher.TermOf(l)}
		}
		if l.Name == s.TeamLabel {
			d.team = series.Label{Value: l.Value, Term: s.Hasher.TermOf(l)}
		}
	}
}

func (s *groups) accountOf(dropped bool) *memory.Account {
	if dropped {
		return s.Cache
	}
	return s.Series
}

func (s *groups) find(d *groupDraft) *group { return s.list[s.byKey.Get(d.key())] }

// intern returns the group that a draft describes, and makes it if need be. Teams
// only add detail to reports, so new ones give way long before memory is full.
func (s *groups) intern(d *groupDraft) *group {
	g := s.find(d)
	if g == nil && d.team.Term >= uint64(len(fixedTeams)) && s.teams[d.team.Term] == nil &&
		(len(s.teams) >= s.Series.MaxListed() || !s.Series.HasSpareRoom(len(d.team.Value))) {
		d.team.Term = otherTeams.key
		return s.intern(d)
	}
	if g == nil {
		m := s.metricFor(d.metric, s.accountOf(d.dropped))
		if !slices.Equal(m.lastCharges, d.charges) {
			m.lastCharges = slices.Clone(d.charges)
		}
		g = &group{metric: m, team: s.teamFor(d.team.Term), charges: m.lastCharges, ending: d.ending, limits: d.limits, dropped: d.dropped}
		g.id = putInFreeSlot(&s.list, &s.free, g)
		s.byKey.Put(d.key(), g.id)
		s.hold(g, 1)
	}
	if t := g.team; t.bytes > 0 && *t.name.Load() == "" && d.team.Value != "" {
		t.name.Store(new(strings.Clone(d.team.Value)))
		s.Series.Force(len(d.team.Value))
		t.bytes += len(d.team.Value)
	}
	return g
}

// internIfRoom is intern for series that need no group.
func (s *groups) internIfRoom(d *groupDraft) *group {
	if s.find(d) == nil && !s.accountOf(d.dropped).HasSpareRoom(groupBytes(0)+metricBytes(d.metric.Value)) {
		return unlisted
	}
	return s.intern(d)
}

// hold counts a group in, or with -1 out of, all that it refers to.
func (s *groups) hold(g *group, change int) {
	s.accountOf(g.dropped).Force(change * groupBytes(len(g.charges)))
	g.metric.groups += change
	if g.team.bytes > 0 {
		g.team.groups += change
	}
	for _, ch := range g.charges {
		ch.budget.groups += change
	}
	if g.ending != nil {
		g.ending.groups += change
	}
}

func (s *groups) metricFor(name series.Label, account *memory.Account) *metric {
	m := s.metrics[name.Term]
	if m == nil {
		m = &metric{name: strings.Clone(name.Value), term: name.Term, account: account, since: s.now, untrackedUntil: s.all.metric.untrackedUntil}
		m.family, s.metrics[name.Term] = s.Hasher.Term(series.NameLabel, series.PartOfName(m.name).Family), m
		account.Force(metricBytes(m.name))
	}
	return m
}

func (s *groups) metricNamed(name string) *metric {
	return s.metrics[s.Hasher.Term(series.NameLabel, name)]
}

func (s *groups) teamFor(key uint64) *team {
	if key < uint64(len(fixedTeams)) {
		return fixedTeams[key]
	}
	t := s.teams[key]
	if t == nil {
		t = newTeam(key, "")
		t.bytes, t.since, s.teams[key] = 112, s.now, t
		s.Series.Force(t.bytes)
	}
	return t
}

func (s *groups) forgetTeamNames() {
	for _, t := range s.teams {
		t.name.Store(new(""))
	}
}

// noteAltered notes that a series of a group is dropped, refused or rewritten.
func (s *groups) noteAltered(g *group) {
	s.all.metric.alteredUntil = s.slice + idtable.Lifetime
	if g != unlisted {
		g.metric.alteredUntil = s.all.metric.alteredUntil
	}
}

// noteUncounted notes that for lack of memory a forwarded series is missing from some count.
func (s *groups) noteUncounted() {
	s.inexactUntil, s.fullUntil = s.slice+idtable.Lifetime, s.slice+idtable.ShortLifetime
}

// noteUntracked notes that a series flows without an entry.
func (s *groups) noteUntracked(metricName string) {
	s.noteUncounted()
	s.all.metric.untrackedUntil = s.slice + idtable.ShortLifetime
	if m := s.metricNamed(metricName); m != nil {
		m.untrackedUntil = s.all.metric.untrackedUntil
	}
}

// recheckFamily makes misses of all series that may be parts of a histogram or summary of this name.
func (s *groups) recheckFamily(family string) {
	s.all.metric.recheckUntil = s.slice + idtable.ShortLifetime
	for _, name := range series.NamesOfParts(family) {
		if m := s.metricNamed(name); m != nil {
			m.recheckUntil = s.all.metric.recheckUntil
		}
	}
}

func (s *groups) recentSamples(g *group) uint64 {
	s.counting.Lock()
	defer s.counting.Unlock()
	return g.samples - g.readings[0]
}

func (g *group) takeReading() {
	copy(g.readings[:], g.readings[1:])
	g.readings[len(g.readings)-1] = g.samples
}

// collect runs once a slice. It takes the readings, and forgets what is gone.
func (s *groups) collect() {
	s.counting.Lock()
	defer s.counting.Unlock()
	copy(s.readAt[:], s.readAt[1:])
	s.readAt[len(s.readAt)-1] = s.now
	s.all.takeReading()
	for id, g := range s.list {
		if g == nil {
			continue
		}
		if g.takeReading(); g.users == 0 && g.samples == g.readings[0] {
			s.list[id], s.free = nil, append(s.free, g.id)
			s.hold(g, -1)
		}
	}
	for shard := range idtable.Shards {
		s.byKey.DeleteFunc(shard, func(_ uint64, id uint32) bool { return s.list[id] == nil })
	}
	for key, m := range s.metrics {
		if m.groups == 0 && s.slice >= m.alteredUntil {
			delete(s.metrics, key)
			m.account.Give(metricBytes(m.name))
		}
	}
	for key, t := range s.teams {
		if t.groups == 0 {
			delete(s.teams, key)
			s.Series.Give(t.bytes)
		}
	}
}
