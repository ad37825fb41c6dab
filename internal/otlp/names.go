package otlp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/common/model"
	"github.com/prometheus/otlptranslator"
	"google.golang.org/protobuf/encoding/protowire"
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
			UnderscoreLabelSanitization: c.SanitizeLeadingUnderscore, //nolint:staticcheck // Prometheus has it on by default.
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
	f := &family{name: name, unit: unit, bucket: name + "_bucket", sum: name + "_sum", count: name + "_count", invalid: err}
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

// layout says which labels come of attributes with certain keys, in a certain order.
type layout struct {
	keys []string
	// sources is sorted by name. Keys that get the same name are in their own order.
	sources []source
	invalid error
}

type source struct {
	name      string
	attribute int
	// collides is true if the source before has the same name.
	collides bool
}

func (l *layout) fits(attributes []pair) bool {
	if l == nil || l.invalid != nil || len(l.keys) != len(attributes) {
		return false
	}
	for i, key := range l.keys {
		if key != attributes[i].name {
			return false
		}
	}
	return true
}

func (n *namer) layout(attributes []pair) *layout {
	var room [512]byte
	key := room[:0]
	for _, a := range attributes {
		if len(a.name) > maxNameBytes {
			return &layout{invalid: errLongName}
		}
		key = protowire.AppendString(key, a.name)
	}
	l, ok := n.layouts.get(key)
	if !ok {
		l = n.newLayout(attributes)
		n.layouts.put(key, l, 128+3*len(key)+64*len(attributes))
	}
	return l
}

func (n *namer) newLayout(attributes []pair) *layout {
	l := new(layout)
	for i, a := range attributes {
		key := strings.Clone(a.name)
		l.keys = append(l.keys, key)
		// Without escaping Prometheus takes any key, even one of underscores alone.
		name, err := key, error(nil)
		if !n.labels.UTF8Allowed || key == "" {
			name, err = n.labels.Build(key)
		}
		l.invalid = cmp.Or(l.invalid, err)
		if name != model.MetricNameLabel {
			l.sources = append(l.sources, source{name: name, attribute: i})
		}
	}
	slices.SortStableFunc(l.sources, func(a, b source) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(l.keys[a.attribute], l.keys[b.attribute]))
	})
	for i := 1; i < len(l.sources); i++ {
		s := &l.sources[i]
		if s.collides = s.name == l.sources[i-1].name; s.collides && n.labels.UTF8Allowed {
			l.invalid = fmt.Errorf("the attribute %.100q is there twice", s.name)
		}
	}
	return l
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
