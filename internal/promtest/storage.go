// Package promtest is a storage in memory with Prometheus's PromQL engine on top,
// so that tests can judge by what a query returns.
package promtest

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// Sample is a stored sample. Histogram is nil for a float.
type Sample struct {
	Timestamp int64
	Value     float64
	Histogram *histogram.FloatHistogram
}

// IsStale reports whether the sample is a stale marker.
func (s Sample) IsStale() bool { return value.IsStaleNaN(s.Value) }

// Series is a stored series, with its samples in order.
type Series struct {
	Labels  labels.Labels
	Samples []Sample
}

// Storage takes writes as Prometheus does: one sample that is older than its
// series' newest, or differs from it at the same time, makes it refuse the whole
// request. The zero Storage is empty. It is safe for concurrent use.
type Storage struct {
	mu       sync.Mutex
	series   map[string]*Series
	refusals []error
}

var _ upstream.Storage = (*Storage)(nil)

// Authorize accepts every sender.
func (s *Storage) Authorize(context.Context, upstream.Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}

// Send stores a payload, whoever sends it.
func (s *Storage) Send(_ context.Context, p remotewrite.Payload, _ upstream.Sender) remotewrite.Answer {
	request, err := Decode(p)
	if err == nil {
		err = s.Write(request.Timeseries)
	}
	if err != nil {
		return remotewrite.Answer{Status: http.StatusBadRequest, Body: []byte(err.Error())}
	}
	return remotewrite.Answer{Status: http.StatusNoContent}
}

// Decode reads a payload as a receiver of remote write 1.0 would.
func Decode(p remotewrite.Payload) (*prompb.WriteRequest, error) {
	var request prompb.WriteRequest
	body, err := snappy.Decode(nil, p.Encode(remotewrite.V1).Snappy)
	if err == nil {
		err = request.Unmarshal(body)
	}
	return &request, err
}

// Write stores all the series, or none.
func (s *Storage) Write(all []prompb.TimeSeries) error {
	var builder labels.ScratchBuilder
	written := make([]Series, len(all))
	for i, ts := range all {
		written[i].Labels = ts.ToLabels(&builder, nil)
		for _, sample := range ts.Samples {
			written[i].Samples = append(written[i].Samples, Sample{Timestamp: sample.Timestamp, Value: sample.Value})
		}
		for _, h := range ts.Histograms {
			written[i].Samples = append(written[i].Samples, Sample{h.Timestamp, h.Sum, h.ToFloatHistogram()})
		}
	}
	return s.Append(written...)
}

// Append is Write for series that are in no wire format.
func (s *Storage) Append(all ...Series) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.series == nil {
		s.series = map[string]*Series{}
	}
	var appended []*Series
	for _, written := range all {
		key := string(written.Labels.Bytes(nil))
		stored := s.series[key]
		if stored == nil {
			stored = &Series{Labels: written.Labels}
			s.series[key] = stored
		}
		for _, sample := range written.Samples {
			isNew, err := stored.accepts(sample)
			if err != nil {
				for _, undone := range appended {
					undone.Samples = undone.Samples[:len(undone.Samples)-1]
				}
				s.refusals = append(s.refusals, err)
				return err
			}
			if isNew {
				stored.Samples, appended = append(stored.Samples, sample), append(appended, stored)
			}
		}
	}
	return nil
}

func (s *Series) accepts(sample Sample) (isNew bool, err error) {
	if sample.Histogram != nil && !sample.IsStale() {
		if err := sample.Histogram.Validate(); err != nil {
			return false, fmt.Errorf("%s: %w", s.Labels, err)
		}
	}
	if len(s.Samples) == 0 {
		return true, nil
	}
	switch last := s.Samples[len(s.Samples)-1]; {
	case sample.Timestamp > last.Timestamp:
		return true, nil
	case sample.Timestamp < last.Timestamp:
		return false, fmt.Errorf("%s: out of order sample at %d, after %d", s.Labels, sample.Timestamp, last.Timestamp)
	case math.Float64bits(sample.Value) != math.Float64bits(last.Value):
		return false, fmt.Errorf("%s: duplicate sample at %d", s.Labels, sample.Timestamp)
	}
	return false, nil
}

// Refusals returns why each refused request was refused.
func (s *Storage) Refusals() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.refusals)
}

// matching returns copies of the series that all the matchers select, sorted by their labels.
func (s *Storage) matching(matchers []*labels.Matcher) (all []Series) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stored := range s.series {
		rejects := func(m *labels.Matcher) bool { return !m.Matches(stored.Labels.Get(m.Name)) }
		if len(stored.Samples) > 0 && !slices.ContainsFunc(matchers, rejects) {
			all = append(all, Series{stored.Labels, slices.Clone(stored.Samples)})
		}
	}
	slices.SortFunc(all, func(a, b Series) int { return labels.Compare(a.Labels, b.Labels) })
	return all
}
