package analyze

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// census counts the series of each metric, and the values of each of its labels.
type census struct {
	metrics map[string]*metric
	labels  []labelCount
	// places maps each label of each metric to its place in labels, plus 1.
	// values does the same for each value of each such label.
	places, values idtable.Table

	last      *metric
	lastTerms []uint64
}

type metric struct {
	name               string
	hash               uint64
	offered, forwarded int
}

type labelCount struct {
	metric *metric
	name   string
	values int
}

func (c *census) count(hasher series.Hasher, name string, ls series.Labels) *metric {
	m := c.last
	if m == nil || m.name != name {
		if m = c.metrics[name]; m == nil {
			m = &metric{name: name, hash: hasher.Text(name)}
			c.metrics[name] = m
		}
		c.last, c.lastTerms = m, c.lastTerms[:0]
	}
	m.offered++
	for i, l := range ls {
		// Neighbouring lines share most of their labels.
		if i < len(c.lastTerms) && c.lastTerms[i] == l.Term || l.Name == series.NameLabel {
			continue
		}
		if key := series.ID(m.hash + l.Term).Mixed(); c.values.Get(key) == 0 {
			place := c.placeOf(hasher, m, l.Name)
			c.values.Put(key, place)
			c.labels[place-1].values++
		}
	}
	c.lastTerms = c.lastTerms[:0]
	for _, l := range ls {
		c.lastTerms = append(c.lastTerms, l.Term)
	}
	return m
}

func (c *census) placeOf(hasher series.Hasher, m *metric, label string) uint32 {
	key := hasher.Pair(m.hash, hasher.Text(label))
	place := c.places.Get(key)
	if place == 0 {
		c.labels = append(c.labels, labelCount{metric: m, name: label})
		place = uint32(len(c.labels))
		c.places.Put(key, place)
	}
	return place
}

// detail describes the labels of one metric.
type detail struct {
	labels map[string]*labelDetail
	series idtable.Table
}

type labelDetail struct {
	series map[string]int // by value
	hidden bool
	// without holds what the series that have the label would be without it.
	without []series.ID
}

func (d *detail) count(id series.ID, ls series.Labels, plan *policy.Plan) {
	d.series.Put(id.Mixed(), 1)
	for _, l := range ls {
		if l.Name == series.NameLabel {
			continue
		}
		label := d.labels[l.Name]
		if label == nil {
			label = &labelDetail{series: map[string]int{}}
			d.labels[l.Name] = label
		}
		label.series[l.Value]++
		label.hidden = label.hidden || plan.DroppedBy != nil || slices.Contains(plan.Hidden, l.Name)
		label.without = append(label.without, id-series.ID(l.Term))
	}
}

// seriesWithout returns how many series would be left if a label were dropped.
func (d *detail) seriesWithout(label *labelDetail) int {
	left := d.series.Len() - len(label.without)
	for _, id := range slices.Compact(slices.Sorted(slices.Values(label.without))) {
		if d.series.Get(id.Mixed()) == 0 {
			left++
		}
	}
	return left
}
