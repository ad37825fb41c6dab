package otlp

import (
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/exemplar"
)

// translatePoint writes the series of the point that was read last, or says why it is invalid.
func (t *translation) translatePoint(labels *shared) error {
	p, kind := &t.point, t.metric.kind
	if err := p.check(kind); err != nil {
		return err
	}
	var bound string
	if kind == metricSummary {
		bound = model.QuantileLabel
	} else if kind == metricHistogram && !t.config.CustomBuckets {
		bound = model.BucketLabel
	}
	t.spend(len(labels.shape))
	if err := t.labels.build(&p.attributes, labels, bound, t.names); err != nil {
		return err
	}
	switch {
	case kind == metricGauge || kind == metricSum:
		return t.floatSeries(t.metric.name, p.value, p.exemplars.list)
	case bound == model.QuantileLabel:
		return t.summary()
	case bound == model.BucketLabel:
		return t.classicHistogram()
	}
	if err := p.native(&t.native, kind == metricExponential); err != nil {
		return err
	}
	if err := t.start(t.metric.name); err != nil {
		return err
	}
	if t.out.histogram(t.startOfDelta(), milliseconds(p.nanoseconds), &t.native); len(t.out.series) > t.out.room() {
		return t.out.tooLarge()
	}
	t.finish(&t.metric.description, p.exemplars.list)
	return nil
}

// startOfDelta is zero for any other point, and for one that doesn't say.
func (t *translation) startOfDelta() int64 {
	if !t.metric.delta {
		return 0
	}
	return max(0, milliseconds(t.point.start))
}

func (t *translation) start(metric string) error {
	t.labels.name(metric)
	err := t.out.start(&t.labels)
	t.spend(len(t.out.series))
	return err
}

func (t *translation) finish(d *description, exemplars []exemplar.Exemplar) {
	if len(exemplars) > 0 {
		// Storages refuse an exemplar that is older than the one before.
		slices.SortFunc(exemplars, exemplar.Compare)
		t.out.exemplars(exemplars)
	}
	if t.err == nil && t.out.isFull(d) {
		t.err = t.out.handOn()
	}
	if t.err == nil {
		t.out.finish(d)
	}
}

func (t *translation) floatSeries(metric string, value float64, exemplars []exemplar.Exemplar) error {
	if err := t.start(metric); err != nil {
		return err
	}
	t.out.sample(t.startOfDelta(), milliseconds(t.point.nanoseconds), t.point.orStale(value))
	t.finish(&t.metric.description, exemplars)
	return t.err
}

func (t *translation) sumAndCount(hasSum bool) error {
	if hasSum {
		if err := t.floatSeries(t.metric.sum, t.point.sum, nil); err != nil {
			return err
		}
	}
	return t.floatSeries(t.metric.count, float64(t.point.count), nil)
}

func (t *translation) summary() error {
	err := t.sumAndCount(true)
	for i := 0; i < len(t.point.bounds) && err == nil; i++ {
		t.labels.boundValue = spell(math.Float64frombits(t.point.bounds[i]))
		err = t.floatSeries(t.metric.name, math.Float64frombits(t.point.counts[i]), nil)
	}
	return err
}

func (t *translation) classicHistogram() error {
	p, exemplars := &t.point, t.point.exemplars.list
	bucket := func(bound float64, count uint64) error {
		t.labels.boundValue = spell(bound)
		return t.floatSeries(t.metric.bucket, float64(count), takeUpTo(&exemplars, bound))
	}
	err := t.sumAndCount(p.hasSum)
	var below uint64
	for i := 0; i < min(len(p.bounds), len(p.counts)) && err == nil; i++ {
		below += p.counts[i]
		if bound := math.Float64frombits(p.bounds[i]); !math.IsInf(bound, 1) {
			err = bucket(bound, below)
		}
	}
	if err != nil {
		return err
	}
	return bucket(math.Inf(1), p.count)
}

func spell(bound float64) string { return strconv.FormatFloat(bound, 'f', -1, 64) }

const (
	// targetInterval is half of PromQL's lookback, so that a join finds target_info beside every point.
	targetInterval = int64(150 * time.Second)
	// maxTargetSamples covers 17 days. One point from a clock at 1970 would ask for millions.
	maxTargetSamples = 10_000
	// maxTargets bounds the samples of target_info that are remembered. A repeated one does no harm.
	maxTargets = 4096
)

var (
	targetDescription = description{family: &family{name: "target_info"}, help: "Target metadata", typ: model.MetricTypeGauge}
	targetSeed        = maphash.MakeSeed()
)

// targetSample is a sample of target_info. A collector's batch may repeat a resource many times.
type targetSample struct {
	labels    uint64
	timestamp int64
}

// targetInfo writes the resource's attributes as a series. It uses up t.resource and t.ofResource.
func (t *translation) targetInfo() error {
	identity := &t.ofResource
	identity.labels = identity.labels[:0]
	if !identity.identify(&t.resource) {
		return nil
	}
	if !t.config.KeepIdentifying {
		t.resource.list = slices.DeleteFunc(t.resource.list, func(a pair) bool {
			return a.name == serviceNamespace || a.name == serviceName || a.name == serviceInstance
		})
	}
	if err := t.labels.build(&t.resource, identity, "", t.names); err != nil {
		return err
	}
	if !t.labels.has(model.JobLabel) && !t.labels.has(model.InstanceLabel) {
		return nil
	}
	if err := t.start(targetDescription.name); err != nil {
		return err
	}

	labelBytes, hash := len(t.out.series), maphash.Bytes(targetSeed, t.out.series)
	steps := (t.latest - t.earliest + targetInterval - 1) / targetInterval
	for step := max(0, steps-maxTargetSamples); step <= steps && t.err == nil; step++ {
		sample := targetSample{hash, milliseconds(t.latest)}
		if step < steps {
			sample.timestamp = milliseconds(t.earliest + step*targetInterval)
		}
		if _, repeated := t.targets[sample]; !repeated {
			if len(t.targets) == maxTargets {
				clear(t.targets)
			}
			t.targets[sample] = struct{}{}
			t.out.series = t.out.series[:labelBytes]
			t.out.sample(0, sample.timestamp, 1)
			t.finish(&targetDescription, nil)
		}
		t.spend(labelBytes)
	}
	return nil
}
