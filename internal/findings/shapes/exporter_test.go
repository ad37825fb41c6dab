package shapes

import (
	"cmp"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/prometheus/prometheus/prompb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/series"
)

// source is one offered series.
type source struct {
	// name and pairs are what the shape gave.
	name   string
	pairs  []string
	labels series.Labels
	// encoded has the labels as each replica sends them.
	encoded    [][]byte
	generation string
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
	// expected is the rest of the scrape before, whose series mostly come again in order.
	expected    []*source
	plain, body []byte
	// generation, if set, ends the name of every pod.
	generation string
	// gauge is a metric that is one whatever its name says.
	gauge string
}

func isCounter(name string) bool {
	return slices.ContainsFunc([]string{"_total", "_bucket", "_sum", "_count"}, func(s string) bool { return strings.HasSuffix(name, s) })
}

// expose returns the body of one scrape, in which each counter rises by 1 and each gauge goes
// up and down. It is valid until the next.
func (tr *trial) expose() []byte {
	tr.expected, tr.sent = tr.sent, make([]*source, 0, len(tr.sent))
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
	tr.plain = tr.plain[:0]
	for _, s := range tr.sent {
		last := s.samples[len(s.samples)-1]
		tail := prompb.TimeSeries{Samples: []prompb.Sample{{Timestamp: last.Timestamp, Value: last.Value}}}
		var sample [32]byte
		size, _ := tail.MarshalToSizedBuffer(sample[:])
		for _, labels := range s.encoded {
			tr.plain = protowire.AppendVarint(protowire.AppendTag(tr.plain, 1, protowire.BytesType), uint64(len(labels)+size))
			tr.plain = append(append(tr.plain, labels...), sample[len(sample)-size:]...)
		}
	}
	tr.body = s2.EncodeSnappy(tr.body[:cap(tr.body)], tr.plain)
	return tr.body
}

func (tr *trial) find(name string, pairs []string) *source {
	if len(tr.expected) > 0 {
		if s := tr.expected[0]; s.name == name && s.generation == tr.generation && slices.Equal(s.pairs, pairs) {
			tr.expected = tr.expected[1:]
			return s
		}
	}
	key := name + tr.generation + strings.Join(pairs, "\x00")
	if s := tr.known[key]; s != nil {
		if i := slices.Index(tr.expected[:min(len(tr.expected), 200)], s); i >= 0 {
			tr.expected = tr.expected[i+1:]
		}
		return s
	}
	s := &source{name: name, pairs: pairs, generation: tr.generation, isOld: tr.age < 0, isCounter: isCounter(name) && name != tr.gauge, lastScrape: -1}
	if s.labels = tr.labelsOf(name, pairs); tr.circumstance == paired {
		s.encoded = [][]byte{encode(s.labels, "a"), encode(s.labels, "b")}
	} else {
		s.encoded = [][]byte{encode(s.labels, "")}
	}
	tr.known[key] = s
	for _, c := range tr.truths {
		if strings.HasPrefix(name, c.prefix) {
			c.series = append(c.series, s)
		}
	}
	return s
}

func encode(ls series.Labels, replica string) []byte {
	var ts prompb.TimeSeries
	for _, l := range ls {
		if l.Name == replicaLabel {
			l.Value = replica
		}
		ts.Labels = append(ts.Labels, prompb.Label{Name: l.Name, Value: l.Value})
	}
	encoded, _ := ts.Marshal()
	return encoded
}

func (tr *trial) emit(name string, pairs []string) *source {
	s := tr.find(name, pairs)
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
