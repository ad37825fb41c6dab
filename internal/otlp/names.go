package otlp

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/prometheus/otlptranslator"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/series"
)

// namer gives metrics and attributes their names. The library takes longer over
// one name than all else does over a point, so its answers are kept.
type namer struct {
	metrics  otlptranslator.MetricNamer
	labels   otlptranslator.LabelNamer
	families cache[*family]
	layouts  cache[*layout]
}

func newNamer(c Config) *namer {
	return &namer{
		metrics: otlptranslator.NewMetricNamer("", c.Strategy),
		labels: otlptranslator.LabelNamer{
			UTF8Allowed:                 !c.Strategy.ShouldEscape(),
			UnderscoreLabelSanitization: c.SanitizeLeadingUnderscore,
			PreserveMultipleUnderscores: c.PreserveMultipleUnderscores,
		},
	}
}

// family is what a metric is called in Prometheus.
type family struct {
	name, unit         string
	bucket, sum, count string
	invalid            error
}

func (n *namer) family(m otlptranslator.Metric) *family {
	if len(m.Name)+len(m.Unit) > maxNameBytes {
		return &family{invalid: errLongName}
	}
	var room [256]byte
	key := append(protowire.AppendString(append(room[:0], byte(m.Type)), m.Name), m.Unit...)
	if f, ok := n.families.get(key); ok {
		return f
	}
	m.Name, m.Unit = strings.Clone(m.Name), strings.Clone(m.Unit)
	name, err := n.metrics.Build(m)
	if name == "" && err == nil {
		err = errors.New("the metric has no name")
	}
	unit := new(otlptranslator.UnitNamer).Build(m.Unit)
	f := &family{name: name, unit: unit, bucket: series.Bucket.Name(name), sum: series.Sum.Name(name), count: series.Count.Name(name), invalid: err}
	n.families.put(key, f, 256+6*len(key))
	return f
}

var errLongName = fmt.Errorf("a name has more than %d bytes, which is a fixed limit", maxNameBytes)

func (n *namer) label(key string) (string, error) {
	if len(key) > maxNameBytes {
		return "", errLongName
	}
	return n.labels.Build(key)
}

// cache starts again when it is full, which only an explosion of names brings about.
type cache[V any] struct {
	mu     sync.RWMutex
	values map[string]V
	bytes  int
}

const cacheBytes = 2 << 20

func (c *cache[V]) get(key []byte) (V, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	value, ok := c.values[string(key)]
	return value, ok
}

func (c *cache[V]) put(key []byte, value V, bytes int) {
	if bytes > cacheBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes += bytes; c.bytes > cacheBytes || c.values == nil {
		c.values, c.bytes = map[string]V{}, bytes
	}
	c.values[string(key)] = value
}
