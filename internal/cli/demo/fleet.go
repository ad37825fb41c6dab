package demo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// A fleet is a set of series that never changes.
type fleet struct {
	series []steadySeries
	types  map[string]model.MetricType
	random *rand.Rand
}

type steadySeries struct {
	labels series.Labels
	// A counter has a rate, and a gauge a level.
	perSecond, level float64
}

func (s steadySeries) valueAt(elapsed time.Duration) float64 {
	return s.level + math.Floor(s.perSecond*elapsed.Seconds())
}

// labelSets holds label sets as name, value, name, value.
type labelSets [][]string

// times returns every set with every value of one more label.
func (sets labelSets) times(name string, values ...string) labelSets {
	var product labelSets
	for _, set := range sets {
		for _, value := range values {
			product = append(product, append(slices.Clip(set), name, value))
		}
	}
	return product
}

func numbered(format string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf(format, i+1)
	}
	return values
}

func newFleet() *fleet {
	return &fleet{types: map[string]model.MetricType{}, random: rand.New(rand.NewPCG(1, 1))}
}

// job adds the series that every target has, and returns the targets.
func (f *fleet) job(namespace, name string, replicas int) labelSets {
	targets := labelSets{{"namespace", namespace, "job", name}}.times("instance", numbered(name+"-%d:8080", replicas)...)
	f.gauge("up", 1, targets)
	f.gauge("process_resident_memory_bytes", 2e8, targets)
	f.counter("process_cpu_seconds_total", targets)
	return targets
}

func (f *fleet) add(name string, set []string, s steadySeries) {
	s.labels = series.FromStrings(append([]string{model.MetricNameLabel, name}, set...)...)
	f.series = append(f.series, s)
}

func (f *fleet) gauge(name string, level float64, sets labelSets) {
	f.types[name] = model.MetricTypeGauge
	for _, set := range sets {
		f.add(name, set, steadySeries{level: level})
	}
}

func (f *fleet) counter(name string, sets labelSets) {
	f.types[name] = model.MetricTypeCounter
	for _, set := range sets {
		f.add(name, set, steadySeries{perSecond: 10 * f.random.Float64()})
	}
}

func (f *fleet) histogram(name string, sets labelSets) {
	const meanSeconds = 0.1
	f.types[name] = model.MetricTypeHistogram
	for _, set := range sets {
		rate := 50 * f.random.Float64()
		f.add(name+"_count", set, steadySeries{perSecond: rate})
		f.add(name+"_sum", set, steadySeries{perSecond: rate * meanSeconds})
		for _, bound := range []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, math.Inf(1)} {
			bucket := append(slices.Clip(set), model.BucketLabel, strconv.FormatFloat(bound, 'g', -1, 64))
			f.add(name+"_bucket", bucket, steadySeries{perSecond: rate * (1 - math.Exp(-bound/meanSeconds))})
		}
	}
}
