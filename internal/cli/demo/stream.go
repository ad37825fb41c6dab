package demo

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// A stream makes new series for ever. Each lives for a while only, so the demo's
// size stays the same however long it runs.
type stream struct {
	begins    time.Duration
	perSecond float64
	labels    func(random *rand.Rand) series.Labels
}

const streamLife = 2 * window

// churnOf is a stream that was flowing before the demo began. Each series has one
// of the label sets, and a new value of one more label.
func churnOf(metric, label, format string, perSecond float64, sets labelSets) stream {
	return stream{begins: -streamLife, perSecond: perSecond, labels: func(random *rand.Rand) series.Labels {
		own := []string{model.MetricNameLabel, metric, label, fmt.Sprintf(format, random.Uint32())}
		return series.FromStrings(append(own, sets[random.IntN(len(sets))]...)...)
	}}
}

// born counts the series made so far. They come in slow waves.
func (s stream) born(elapsed time.Duration) int {
	const waveSeconds = 10
	t := max(0, elapsed-s.begins).Seconds()
	return int(s.perSecond * (t + 0.25*waveSeconds*(1-math.Cos(t/waveSeconds))))
}

func (s stream) alive(elapsed time.Duration) iter.Seq[series.Labels] {
	return func(yield func(series.Labels) bool) {
		var source rand.PCG
		random := rand.New(&source)
		for n, end := s.born(elapsed-streamLife), s.born(elapsed); n < end; n++ {
			source.Seed(uint64(n), 1)
			if !yield(s.labels(random)) {
				return
			}
		}
	}
}
