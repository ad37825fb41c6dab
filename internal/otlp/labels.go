package otlp

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
	"google.golang.org/protobuf/encoding/protowire"
)

// shared is the labels that a resource, and then a scope, gives to all of its points.
type shared struct {
	// labels is sorted by name.
	labels []sharedLabel
	// shape is all that a layout needs to know of them, and metric is where the metric name is.
	shape   string
	metric  int
	invalid error
}

// sharedLabel replaces a point's attribute of the same name, or removes it if it has no value.
type sharedLabel struct {
	pair
	// yields is true if the attribute wins instead.
	yields bool
}

func (s *shared) set(l sharedLabel) {
	at, found := slices.BinarySearchFunc(s.labels, l.name, func(l sharedLabel, name string) int { return strings.Compare(l.name, name) })
	if found {
		s.labels[at] = l
	} else {
		s.labels = slices.Insert(s.labels, at, l)
	}
}

func (s *shared) force(name, value string) { s.set(sharedLabel{pair: pair{name, value}}) }

// seal comes after the last change to the names.
func (s *shared) seal() {
	var room [256]byte
	shape := room[:0]
	for i, l := range s.labels {
		shape = append(protowire.AppendString(shape, l.name), byte(protowire.EncodeBool(l.yields)))
		if l.name == model.MetricNameLabel {
			s.metric = i
		}
	}
	if s.shape != string(shape) {
		s.shape = string(shape)
	}
}

// The attributes that make job and instance.
const (
	serviceNamespace = "service.namespace"
	serviceName      = "service.name"
	serviceInstance  = "service.instance.id"
)

// identify adds job and instance, and a place for the metric name. It reports
// whether the resource has other attributes than those that they are made of.
func (s *shared) identify(resource *attributes) (hasMore bool) {
	more := len(resource.list)
	take := func(key string) (string, bool) {
		value, found := resource.get(key)
		if found {
			more--
		}
		return value, found
	}
	job, hasName := take(serviceName)
	if namespace, found := take(serviceNamespace); found && hasName {
		job = namespace + "/" + job
	}
	if job != "" {
		s.force(model.JobLabel, job)
	}
	if instance, _ := take(serviceInstance); instance != "" {
		s.force(model.InstanceLabel, instance)
	}
	s.force(model.MetricNameLabel, "")
	s.seal()
	return more > 0
}

func (s *shared) ofResource(resource *attributes, c *Config, names *namer) {
	s.labels, s.invalid = s.labels[:0], resource.invalid
	for _, a := range resource.list {
		if c.promotes(a.name) {
			name, err := names.label(a.name)
			s.invalid = cmp.Or(s.invalid, err)
			s.set(sharedLabel{pair{name, a.value}, true})
		}
	}
	s.identify(resource)
}

// scope is an InstrumentationScope, with the schema of its metrics.
type scope struct {
	name, version, schemaURL string
	attributes
}

func (s *shared) ofScope(resource *shared, sc *scope, names *namer) {
	const prefix = "otel_scope_"
	s.labels, s.invalid = append(s.labels[:0], resource.labels...), cmp.Or(resource.invalid, sc.invalid)
	var own shared
	for _, a := range sc.list {
		name, err := names.label(prefix + a.name)
		s.invalid = cmp.Or(s.invalid, err)
		own.force(name, a.value)
	}
	for _, l := range own.labels {
		if l.value != "" {
			s.set(l)
		}
	}
	s.force(prefix+"name", sc.name)
	s.force(prefix+"version", sc.version)
	s.force(prefix+"schema_url", sc.schemaURL)
	s.seal()
}

// labelSet is the labels of one point. Those without a value don't count.
type labelSet struct {
	// layout is kept for the next point, which it mostly fits.
	*layout
	attributes []pair
	shared     *shared
	// boundValue is le or quantile. Until it is set, an attribute of that name stays.
	boundValue string
}

// build joins a point's attributes with the shared labels. It may change the values of a.
func (ls *labelSet) build(a *attributes, s *shared, bound string, names *namer) error {
	if s.invalid != nil || a.invalid != nil {
		return cmp.Or(s.invalid, a.invalid)
	}
	if !ls.fits(a.list, s.shape, bound) {
		ls.layout = names.layout(a.list, s, bound)
	}
	ls.attributes, ls.shared, ls.boundValue = a.list, s, ""
	for _, alike := range ls.collisions {
		var joined strings.Builder
		for _, i := range alike {
			if joined.Len() > 0 {
				joined.WriteByte(';')
			}
			joined.WriteString(a.list[i].value)
		}
		a.list[alike[0]].value = joined.String()
	}
	return ls.invalid
}

func (ls *labelSet) name(metric string) { ls.shared.labels[ls.shared.metric].value = metric }

func (ls *labelSet) value(s *slot) string {
	switch {
	case s.isBound && ls.boundValue != "":
		return ls.boundValue
	case s.attribute != none && ls.attributes[s.attribute].value != "":
		return ls.attributes[s.attribute].value
	case s.shared != none:
		return ls.shared.labels[s.shared].value
	}
	return ""
}

func (ls *labelSet) has(name string) bool {
	return slices.ContainsFunc(ls.slots, func(s slot) bool { return s.name == name && ls.value(&s) != "" })
}
