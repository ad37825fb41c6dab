package promtest

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql"
	"github.com/prometheus/prometheus/promql/parser"
	"github.com/prometheus/prometheus/storage"
	"github.com/prometheus/prometheus/tsdb/chunkenc"
	"github.com/prometheus/prometheus/tsdb/chunks"
	"github.com/prometheus/prometheus/util/annotations"
)

var (
	promQL = parser.NewParser(parser.Options{EnableExperimentalFunctions: true})
	engine = promql.NewEngine(promql.EngineOpts{
		MaxSamples: math.MaxInt32, Timeout: time.Hour, EnableAtModifier: true, EnableNegativeOffset: true, Parser: promQL,
		NoStepSubqueryIntervalFn: func(int64) int64 { return time.Minute.Milliseconds() },
	})
)

// Select returns the stored series that a selector matches, sorted by their labels.
func (s *Storage) Select(t testing.TB, selector string) []Series {
	t.Helper()
	matchers, err := promQL.ParseMetricSelector(selector)
	if err != nil {
		t.Fatal(err)
	}
	return s.matching(matchers)
}

// QueryRange evaluates a query at every step. With from equal to to, that is an instant query.
func (s *Storage) QueryRange(query string, from, to time.Time, step time.Duration) (promql.Matrix, error) {
	q, err := engine.NewRangeQuery(context.Background(), s, nil, query, from, to, step)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", query, err)
	}
	// The query stays open, since closing it would give the result's memory to the next.
	return q.Exec(context.Background()).Matrix()
}

// Values evaluates a query of at most one series at every step. It gives NaN where there is no result.
func (s *Storage) Values(t testing.TB, query string, from, to time.Time, step time.Duration) []float64 {
	t.Helper()
	result, err := s.QueryRange(query, from, to, step)
	if err != nil || len(result) > 1 {
		t.Fatalf("%s gives %d series, and the error %v", query, len(result), err)
	}
	values := make([]float64, to.Sub(from)/step+1)
	for i := range values {
		values[i] = math.NaN()
	}
	for _, series := range result {
		for _, point := range series.Floats {
			values[(point.T-from.UnixMilli())/step.Milliseconds()] = point.F
		}
	}
	return values
}

// Value is Values at one time.
func (s *Storage) Value(t testing.TB, query string, at time.Time) float64 {
	t.Helper()
	return s.Values(t, query, at, at, time.Second)[0]
}

// Querier makes the storage a [storage.Queryable].
func (s *Storage) Querier(_, _ int64) (storage.Querier, error) {
	return &storage.MockQuerier{SelectMockFunction: func(_ bool, _ *storage.SelectHints, matchers ...*labels.Matcher) storage.SeriesSet {
		return &seriesSet{rest: s.matching(matchers)}
	}}, nil
}

type seriesSet struct {
	current Series
	rest    []Series
}

func (s *seriesSet) Next() bool {
	if len(s.rest) == 0 {
		return false
	}
	s.current, s.rest = s.rest[0], s.rest[1:]
	return true
}

func (s *seriesSet) At() storage.Series {
	samples := make([]chunks.Sample, len(s.current.Samples))
	for i := range samples {
		samples[i] = (*chunkSample)(&s.current.Samples[i])
	}
	return &storage.SeriesEntry{Lset: s.current.Labels, SampleIteratorFn: func(chunkenc.Iterator) chunkenc.Iterator {
		return storage.NewListSeriesIteratorWithCopy(chunks.SampleSlice(samples))
	}}
}

func (*seriesSet) Err() error                        { return nil }
func (*seriesSet) Warnings() annotations.Annotations { return nil }

type chunkSample Sample

func (s *chunkSample) T() int64                      { return s.Timestamp }
func (s *chunkSample) ST() int64                     { return 0 }
func (s *chunkSample) F() float64                    { return s.Value }
func (s *chunkSample) H() *histogram.Histogram       { return nil }
func (s *chunkSample) FH() *histogram.FloatHistogram { return s.Histogram.Copy() }
func (s *chunkSample) Copy() chunks.Sample           { return new(*s) }

func (s *chunkSample) Type() chunkenc.ValueType {
	if s.Histogram != nil {
		return chunkenc.ValFloatHistogram
	}
	return chunkenc.ValFloat
}
