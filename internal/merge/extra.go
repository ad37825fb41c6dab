package merge

import (
	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/series"
)

// maxExemplarBytes is four bytes for each of the 128 characters that Prometheus allows, and room for lengths.
const maxExemplarBytes = 768

// columnExtra holds what few columns have.
type columnExtra struct {
	natives *natives
	// exemplar waits for the column's next sample, and lastExemplar is the time of the one before.
	exemplar     exemplar
	lastExemplar int64
}

// exemplar is absent if it has no labels.
type exemplar struct {
	labels    packedLabels
	timestamp int64
	value     float64
}

// itemExtra holds what few merged samples have.
type itemExtra struct {
	histogram *histogram.FloatHistogram
	exemplar  exemplar
}

func (c *column) openExtra() *columnExtra {
	if c.extra == nil {
		c.extra = &columnExtra{lastExemplar: never}
	}
	return c.extra
}

func (e *columnExtra) size() int {
	if e == nil {
		return 0
	}
	n := sizeOf[columnExtra]() + len(e.exemplar.labels)
	if e.natives != nil {
		n += sizeOf[natives]() + e.natives.bytes + nativeBytes(e.natives.total)
	}
	return n
}

func (e *itemExtra) size() int {
	if e == nil {
		return 0
	}
	return sizeOf[itemExtra]() + len(e.exemplar.labels) + nativeBytes(e.histogram)
}

// noteExemplars keeps one for each merged sample. Storages want them in order of time.
func (c *column) noteExemplars(exemplars []series.Exemplar) {
	extra := c.openExtra()
	for _, e := range exemplars {
		if extra.exemplar.labels == "" && e.Timestamp > extra.lastExemplar && packedSize(e.Labels) <= maxExemplarBytes {
			extra.exemplar = exemplar{pack(e.Labels), e.Timestamp, e.Value}
		}
	}
}

// takeExtra returns what goes with the column's sample, or nil.
func (c *column) takeExtra(timestamp int64) *itemExtra {
	if c.extra == nil {
		return nil
	}
	extra := itemExtra{histogram: c.extra.natives.emit(c.isCounter())}
	switch e := c.extra.exemplar; {
	case e.labels == "":
	case e.timestamp <= timestamp:
		extra.exemplar, c.extra.exemplar, c.extra.lastExemplar = e, exemplar{}, e.timestamp
	case e.timestamp > timestamp+maxAhead.Milliseconds():
		c.extra.exemplar = exemplar{}
	}
	if extra == (itemExtra{}) {
		return nil
	}
	return new(extra)
}
