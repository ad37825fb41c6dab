package history

import (
	"sort"
	"time"

	"github.com/zeebo/xxh3"
)

// kind says what a count is of. The numbers are stored.
type kind uint8

const (
	kindTotal kind = iota
	kindMetric
	kindTeam
	kindTeamMetric
	kindFinding
	// These hold the size of the largest metric, or team, that was left out.
	kindOtherMetric
	kindOtherTeam
)

// A key stands for names by their hashes. The names are kept apart from the counts, so
// that one can be erased when a rewrite may remove it, and learned again if it still arrives.
type key struct {
	kind       kind
	team, name uint64
}

func hash(name string) uint64 { return xxh3.HashString(name) }

// teamHash differs from the hash of a metric with the same name.
func teamHash(team string) uint64 { return xxh3.HashStringSeed(team, 1) }

func metricKey(name string) key { return key{kind: kindMetric, name: hash(name)} }
func teamKey(team string) key   { return key{kind: kindTeam, name: teamHash(team)} }
func findingKey(id string) key  { return key{kind: kindFinding, name: hash(id)} }

func teamMetricKey(team, metric string) key {
	return key{kind: kindTeamMetric, team: teamHash(team), name: hash(metric)}
}

type count struct{ offered, forwarded int }

// A trace holds only the points at which a count changed, since most never do.
type trace []change

type change struct {
	point int
	count
}

func (t trace) last() change {
	if len(t) == 0 {
		return change{}
	}
	return t[len(t)-1]
}

func (t trace) at(point int) count {
	return t[:sort.Search(len(t), func(i int) bool { return t[i].point > point })].last().count
}

func (t trace) with(point int, c count) trace {
	if t.last().count == c {
		return t
	}
	return append(t, change{point, c})
}

// since returns the trace without the changes that no point from first on needs.
func (t trace) since(first int) trace {
	for len(t) > 1 && t[1].point <= first || len(t) > 0 && t[0].count == (count{}) {
		t = t[1:]
	}
	return t
}

func (t trace) peak() (offered int) {
	for _, c := range t {
		offered = max(offered, c.offered)
	}
	return offered
}

// A moment is the time of a point, and how far apart points were when it was taken.
type moment struct {
	time time.Time
	step time.Duration
}

// A timeline is counts at a row of moments.
type timeline struct {
	moments []moment
	// first is the number of the point that moments[0] is.
	first  int
	traces map[key]trace
}

func (l *timeline) lastPoint() int { return l.first + len(l.moments) - 1 }
