package otlp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
)

// shared is the labels that a resource, and then a scope, gives to all of its points.
type shared struct {
	// labels is sorted by name.
	labels  []sharedLabel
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
	s.force(model.MetricNameLabel, "?")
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
}

// labelSet is the labels of one point, sorted by name. Those without a value don't count.
type labelSet struct {
	list []pair
	// metric is where the metric name is.
	metric int
	// layout is that of the point before, which mostly fits.
	layout *layout
}

var errTooManyLabels = fmt.Errorf("it would have more than %d labels, which is a fixed limit", maxLabels)

// build merges a point's attributes with the shared labels.
func (ls *labelSet) build(a *attributes, s *shared, names *namer) error {
	if !ls.layout.fits(a.list) {
		ls.layout = names.layout(a.list)
	}
	if s.invalid != nil || a.invalid != nil || ls.layout.invalid != nil {
		return cmp.Or(s.invalid, a.invalid, ls.layout.invalid)
	}
	list, sources, rest := ls.list[:0], ls.layout.sources, s.labels
	for len(sources) > 0 {
		own := pair{sources[0].name, a.list[sources[0].attribute].value}
		if len(sources) > 1 && sources[1].collides {
			own.value, sources = joinCollisions(sources, a.list)
		} else {
			sources = sources[1:]
		}
		for len(rest) > 0 && !after(rest[0].name, own.name) {
			if l := &rest[0]; l.name != own.name {
				list = append(list, l.pair)
			} else if !l.yields || own.value == "" {
				own.value = l.value
			}
			rest = rest[1:]
		}
		list = append(list, own)
	}
	for i := range rest {
		list = append(list, rest[i].pair)
	}
	ls.list = list
	for ls.metric = 0; list[ls.metric].name != model.MetricNameLabel; {
		ls.metric++
	}
	// One is left for le or quantile.
	if len(list) >= maxLabels {
		return errTooManyLabels
	}
	return nil
}

// after reports whether a sorts after b. Neither is empty, and most differ in the first byte.
func after(a, b string) bool { return a[0] > b[0] || a[0] == b[0] && a > b }

// joinCollisions joins the values of the first source and those that got the same name.
func joinCollisions(sources []source, attributes []pair) (value string, rest []source) {
	var joined strings.Builder
	for first := true; len(sources) > 0 && (first || sources[0].collides); first = false {
		if joined.Len() > 0 {
			joined.WriteByte(';')
		}
		joined.WriteString(attributes[sources[0].attribute].value)
		sources = sources[1:]
	}
	return joined.String(), sources
}

// named returns the labels, under a metric name.
func (ls *labelSet) named(metric string) []pair {
	ls.list[ls.metric].value = metric
	return ls.list
}

// set adds or replaces le or quantile, both of which sort after the metric name.
func (ls *labelSet) set(name, value string) {
	at, found := slices.BinarySearchFunc(ls.list, name, func(l pair, name string) int { return strings.Compare(l.name, name) })
	if !found {
		ls.list = slices.Insert(ls.list, at, pair{name: name})
	}
	ls.list[at].value = value
}

func (ls *labelSet) has(name string) bool {
	return slices.ContainsFunc(ls.list, func(l pair) bool { return l.name == name && l.value != "" })
}
