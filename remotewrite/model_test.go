package remotewrite

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/series"
)

// modelRequest is a body of either version as Prometheus's generated code reads
// it. Values are bits, so that NaNs and zeros compare exactly.
type modelRequest struct {
	Series   []modelSeries
	Metadata []prompb.MetricMetadata
	Unknown  string
	symbols  []string
}

type modelSeries struct {
	Labels     []modelLabel
	Samples    []modelPoint
	Exemplars  []modelPoint
	Histograms []modelHistogram
	Inline     modelInline
	Unknown    string
	dangling   bool
}

type modelLabel struct{ Name, Value, Unknown string }

type modelPoint struct {
	Labels           []modelLabel
	Bits             uint64
	Timestamp, Start int64
	Unknown          string
}

type modelHistogram struct {
	// Known is the fields of 1.0, marshalled.
	Known string
	modelPoint
}

type modelInline struct {
	Type                int32
	Help, Unit, Unknown string
}

func parseModel(v Version, raw []byte) (modelRequest, error) {
	if v == V2 {
		return parseV2Model(raw)
	}
	var in prompb.WriteRequest
	err := in.Unmarshal(raw)
	out := modelRequest{Metadata: in.Metadata, Unknown: string(in.XXX_unrecognized)}
	labels := func(in []prompb.Label) (out []modelLabel) {
		for _, l := range in {
			out = append(out, modelLabel{l.Name, l.Value, string(l.XXX_unrecognized)})
		}
		return out
	}
	for _, ts := range in.Timeseries {
		s := modelSeries{Labels: labels(ts.Labels), Unknown: string(ts.XXX_unrecognized)}
		for _, p := range ts.Samples {
			s.Samples = append(s.Samples, modelPoint{nil, math.Float64bits(p.Value), p.Timestamp, 0, string(p.XXX_unrecognized)})
		}
		for _, p := range ts.Exemplars {
			s.Exemplars = append(s.Exemplars, modelPoint{labels(p.Labels), math.Float64bits(p.Value), p.Timestamp, 0, string(p.XXX_unrecognized)})
		}
		for _, h := range ts.Histograms {
			point := modelPoint{nil, math.Float64bits(h.Sum), h.Timestamp, 0, string(h.XXX_unrecognized)}
			h.XXX_unrecognized = nil
			s.Histograms = append(s.Histograms, modelHistogram{string(must(h.Marshal())), point})
		}
		out.Series = append(out.Series, s)
	}
	return out, err
}

func parseV2Model(raw []byte) (modelRequest, error) {
	var in writev2.Request
	err := in.Unmarshal(raw)
	out := modelRequest{Unknown: string(in.XXX_unrecognized), symbols: in.Symbols}
	labels := func(refs []uint32) (out []modelLabel, ok bool) {
		if len(refs)%2 == 1 || slices.ContainsFunc(refs, func(ref uint32) bool { return int(ref) >= len(in.Symbols) }) {
			return nil, false
		}
		for pair := range slices.Chunk(refs, 2) {
			out = append(out, modelLabel{Name: in.Symbols[pair[0]], Value: in.Symbols[pair[1]]})
		}
		return out, true
	}
	for _, ts := range in.Timeseries {
		ls, ok := labels(ts.LabelsRefs)
		texts, hasTexts := labels([]uint32{ts.Metadata.HelpRef, ts.Metadata.UnitRef})
		s := modelSeries{Labels: ls, Unknown: string(ts.XXX_unrecognized), dangling: !ok || !hasTexts}
		if hasTexts {
			s.Inline = modelInline{int32(ts.Metadata.Type), texts[0].Name, texts[0].Value, string(ts.Metadata.XXX_unrecognized)}
		}
		for _, p := range ts.Samples {
			s.Samples = append(s.Samples, modelPoint{nil, math.Float64bits(p.Value), p.Timestamp, p.StartTimestamp, string(p.XXX_unrecognized)})
		}
		for _, p := range ts.Exemplars {
			if ls, ok := labels(p.LabelsRefs); ok {
				s.Exemplars = append(s.Exemplars, modelPoint{ls, math.Float64bits(p.Value), p.Timestamp, 0, string(p.XXX_unrecognized)})
			}
		}
		for _, h := range ts.Histograms {
			point := modelPoint{nil, math.Float64bits(h.Sum), h.Timestamp, h.StartTimestamp, string(h.XXX_unrecognized)}
			h.XXX_unrecognized, h.StartTimestamp = nil, 0
			s.Histograms = append(s.Histograms, modelHistogram{string(must(h.Marshal())), point})
		}
		out.Series = append(out.Series, s)
	}
	return out, err
}

func (m modelRequest) String() string {
	return fmt.Sprintf("%#v\n%q\n%q", m.Series, fmt.Sprint(m.Metadata), m.Unknown)
}

func tidied(ls []modelLabel) (out []modelLabel) {
	for _, l := range ls {
		if l.Value != "" {
			out = append(out, l)
		}
	}
	slices.SortStableFunc(out, func(a, b modelLabel) int { return strings.Compare(a.Name, b.Name) })
	return out
}

func isReplica(l modelLabel) bool { return slices.Contains(replicaLabels, l.Name) }

// offered returns the labels of a series and of its replica, and whether it is valid.
func (s modelSeries) offered() (own, replica series.Labels, valid bool) {
	seen := map[string]bool{}
	valid = !s.dangling
	for _, l := range tidied(s.Labels) {
		valid = valid && l.Name != "" && !seen[l.Name] && utf8.ValidString(l.Name) && utf8.ValidString(l.Value)
		seen[l.Name] = true
		if label := (series.Label{Name: l.Name, Value: l.Value, Term: hasher.Term(l.Name, l.Value)}); isReplica(l) {
			replica = append(replica, label)
		} else {
			own = append(own, label)
		}
	}
	return own, replica, valid && seen[series.NameLabel]
}

// edited returns a series as it is to be forwarded.
func (s modelSeries) edited(edit *series.Edit) modelSeries {
	var labels, hidden []modelLabel
	set := slices.Clone(edit.Set)
	for _, l := range tidied(s.Labels) {
		at := slices.IndexFunc(set, func(set series.Label) bool { return set.Name == l.Name })
		if isReplica(l) || at < 0 && !slices.Contains(edit.Remove, l.Name) {
			labels = append(labels, l)
			set = slices.DeleteFunc(set, func(set series.Label) bool { return set.Name == l.Name })
		} else if at < 0 || set[at].Value != l.Value {
			hidden = append(hidden, l)
		}
	}
	for _, l := range set {
		labels = append(labels, modelLabel{Name: l.Name, Value: l.Value})
	}
	s.Labels, s.Exemplars = tidied(labels), slices.Clone(s.Exemplars)
	for i := range s.Exemplars {
		var visible []modelLabel
		for _, l := range s.Exemplars[i].Labels {
			if !slices.ContainsFunc(hidden, func(h modelLabel) bool { return h.Name == l.Name || h.Value == l.Value }) {
				visible = append(visible, l)
			}
		}
		s.Exemplars[i].Labels = visible
	}
	return s
}

// translated returns a 2.0 series without what 1.0 can't carry.
func (s modelSeries) translated() modelSeries {
	out := modelSeries{Labels: s.Labels}
	plain := func(p modelPoint) modelPoint {
		return modelPoint{Labels: p.Labels, Bits: p.Bits, Timestamp: p.Timestamp}
	}
	for _, p := range s.Samples {
		out.Samples = append(out.Samples, plain(p))
	}
	for _, p := range s.Exemplars {
		out.Exemplars = append(out.Exemplars, plain(p))
	}
	for _, h := range s.Histograms {
		out.Histograms = append(out.Histograms, modelHistogram{h.Known, plain(h.modelPoint)})
	}
	return out
}

func (s modelSeries) hasCustomBuckets() bool {
	return slices.ContainsFunc(s.Histograms, func(h modelHistogram) bool {
		var wire prompb.Histogram
		return wire.Unmarshal([]byte(h.Known)) == nil && histogram.IsCustomBucketsSchema(wire.Schema)
	})
}

func (s modelSeries) counts() Counts {
	return Counts{len(s.Samples), len(s.Histograms), len(s.Exemplars)}
}
