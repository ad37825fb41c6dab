package recommend

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/series"
)

// namePrefix starts the name of every recommended rule, by which a later run knows them.
const namePrefix = "recommended/"

// proposal is one rule in the making.
type proposal struct {
	name    string
	metrics []string
	// match and except say nothing of the metric name.
	match  usage.Selector
	except []usage.Selector

	// unread is true where whole metrics go. They are of one family, or share their first word.
	unread       bool
	family, word string

	// way is Never for a rule that drops.
	way  usage.Merge
	keep usage.LabelSet
	// statesWay is true if an entry under "merges" goes with the rule.
	statesWay, oneOfSeveral bool
	// removed names those of the metric's labels that go.
	removed []string

	series, left float64
	byTeam       map[string]float64
	readers      []string
}

// measured fills in what the rule does to the rows that it matches.
func (p *proposal) measured(t *table, rows []int) *proposal {
	p.series = t.count(rows, usage.AllLabels)
	if p.way != usage.Never {
		p.left = min(t.count(rows, p.keep), p.series)
		for _, name := range slices.Sorted(maps.Keys(t.names)) {
			if !p.keep.Has(name) {
				p.removed = append(p.removed, name)
			}
		}
	}
	p.byTeam = map[string]float64{}
	for _, row := range rows {
		p.byTeam[t.rows[row].team] += (p.series - p.left) / float64(len(rows))
	}
	return p
}

func (p *proposal) saving() int { return int(math.Round(p.series - p.left)) }

func (p *proposal) absorb(q *proposal) {
	p.metrics, p.series = append(p.metrics, q.metrics...), p.series+q.series
	for team, saved := range q.byTeam {
		p.byTeam[team] += saved
	}
}

func (p *proposal) action() string {
	if p.way == usage.Never {
		return "drop"
	}
	return "merge"
}

// maxNamePart keeps a rule's name within what a rules file allows.
const maxNamePart = 100

// nameFor returns a name that stays the same from run to run.
func (p *proposal) nameFor(tenant string) string {
	digest := func(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }
	part := func(text string) string {
		if len(text) > maxNamePart || strings.ContainsFunc(text, isUnprintable) {
			return digest(text)
		}
		return text
	}
	name := p.action() + "/" + part(p.metrics[0])
	switch {
	case p.unread:
		name = "unread/" + part(p.family)
	case p.oneOfSeveral:
		name += "/" + digest(fmt.Sprint(p.match, p.except))
	}
	if tenant != "" {
		name += "@" + part(tenant)
	}
	return namePrefix + name
}

// selector returns the text of one of the rule's selectors, with the metric names.
func (p *proposal) selector(s usage.Selector) string {
	if len(p.metrics) == 1 {
		return slices.Concat(usage.NameIs(p.metrics[0]), s).String()
	}
	names := make([]string, len(p.metrics))
	for i, name := range p.metrics {
		names[i] = regexp.QuoteMeta(name)
	}
	return usage.Selector{{Type: labels.MatchRegexp, Name: series.NameLabel, Value: strings.Join(names, "|")}}.String()
}

func (p *proposal) reason() string {
	readers := fmt.Sprintf("%d queries read", len(p.readers))
	if len(p.readers) == 1 {
		readers = "1 query reads"
	}
	switch {
	case p.unread && len(p.metrics) > 1:
		return fmt.Sprintf("No query reads these %d metrics.", len(p.metrics))
	case p.unread:
		return "No query reads this metric."
	case p.way == usage.Never && len(p.readers) == 0:
		return "No query reads this metric, and only other series of it are to be kept."
	case p.way == usage.Never:
		return readers + " this metric, but only other series of it."
	}
	names := make([]string, len(p.removed))
	for i, name := range p.removed {
		names[i] = series.QuoteName(name)
	}
	return fmt.Sprintf("%s this metric, and can do without these labels: %s.", readers, strings.Join(names, ", "))
}
