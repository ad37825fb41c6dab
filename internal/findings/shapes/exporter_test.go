package shapes

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// source is one offered series.
type source struct {
	// name and pairs are what the shape gave.
	name   string
	pairs  []string
	labels series.Labels
	// isOutside is true if no suggested rule may touch it, and isOld if it flowed before the explosion.
	isOutside, isOld bool
	isCounter        bool
	lastScrape       int
	lastAge          float64
	samples          []series.Sample
}

// exporter turns a shape's traffic into scrapes.
type exporter struct {
	known map[string]*source
	// sent holds the series of the last scrape. Once repeated is set, it is sent in place of the traffic.
	sent, repeated []*source
	// generation, if set, ends the name of every pod.
	generation string
}

func isCounter(name string) bool {
	return slices.ContainsFunc([]string{"_total", "_bucket", "_sum", "_count"}, func(s string) bool { return strings.HasSuffix(name, s) })
}

// expose returns one scrape, in which each counter rises by 1 and each gauge goes up and down.
func (tr *trial) expose() *remotewrite.Builder {
	tr.sent = nil
	tr.inside = func(name string, pairs ...string) { tr.emit(name, pairs) }
	tr.outside = func(name string, pairs ...string) { tr.emit(name, pairs).isOutside = true }
	for _, old := range tr.repeated {
		s := tr.emit(old.name, old.pairs)
		s.isOutside, s.isOld = old.isOutside, old.isOld
	}
	if tr.repeated == nil {
		requests(tr.outside, "bystander_total", "bystander", 5)
		tr.shape.traffic(&tr.scene)
	}
	var b remotewrite.Builder
	for _, s := range tr.sent {
		sample := s.samples[len(s.samples)-1:]
		if b.Add(s.labels, sample, nil, nil); tr.circumstance == paired {
			other := slices.Clone(s.labels)
			other[slices.IndexFunc(other, func(l series.Label) bool { return l.Name == replicaLabel })].Value = "b"
			b.Add(other, sample, nil, nil)
		}
	}
	return &b
}

func (tr *trial) emit(name string, pairs []string) *source {
	key := name + tr.generation + strings.Join(pairs, "\x00")
	s := tr.known[key]
	if s == nil {
		s = &source{name: name, pairs: pairs, labels: tr.labelsOf(name, pairs), isOld: tr.age < 0, isCounter: isCounter(name), lastScrape: -1}
		tr.known[key] = s
		for _, c := range tr.truths {
			if strings.HasPrefix(name, c.prefix) {
				c.series = append(c.series, s)
			}
		}
	}
	if s.lastScrape != tr.scrape {
		value := 10 + tr.scrape%3
		if s.isCounter {
			value = len(s.samples) + 1
		}
		s.samples = append(s.samples, series.Sample{Timestamp: tr.now.UnixMilli(), Value: float64(value)})
		s.lastScrape, s.lastAge, tr.sent = tr.scrape, tr.age, append(tr.sent, s)
	}
	return s
}

func (tr *trial) labelsOf(name string, pairs []string) series.Labels {
	pairs = append(slices.Clone(pairs), series.NameLabel, name)
	if tr.circumstance == paired {
		pairs = append(pairs, replicaLabel, "a")
	}
	ls := series.FromStrings(pairs...)
	if tr.generation == "" {
		return ls
	}
	pod := series.Label{Name: "pod", Value: cmp.Or(ls.Get("pod"), "main") + tr.generation}
	ls = append(slices.DeleteFunc(ls, func(l series.Label) bool { return l.Name == pod.Name }), pod)
	ls.Sort()
	return ls
}
