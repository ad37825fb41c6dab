// Package ownmetrics shows a [report.Source] as Prometheus metrics. A guard
// against explosions must not cause one, so every family has a fixed greatest
// number of series, and every label value a greatest length.
package ownmetrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/collectors/version"

	"github.com/cardguard/cardguard/internal/report"
)

// ForGuard gathers the metrics of the process, the guard and all its tenants.
func ForGuard(source report.Source) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		version.NewCollector("cardguard"),
		collector(func(out sink) { collectHealth(out, source) }),
		collector(func(out sink) { collectTenants(out, source, source.Tenants()) }),
	)
	return registry
}

// ForTenant gathers only what belongs to one tenant.
func ForTenant(source report.Source, tenant string) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(out sink) {
		for _, t := range source.Tenants() {
			if t.Tenant == tenant {
				collectTenants(out, source, []report.Tenant{t})
			}
		}
	}))
	return registry
}

// A collector describes nothing in advance, so registering it reads no report.
type collector func(sink)

func (collector) Describe(chan<- *prometheus.Desc)      {}
func (c collector) Collect(ch chan<- prometheus.Metric) { c(ch) }

type sink chan<- prometheus.Metric

func (out sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out.send(desc, prometheus.GaugeValue, value, labels)
}

func (out sink) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out.send(desc, prometheus.CounterValue, float64(value), labels)
}

func (out sink) flag(desc *prometheus.Desc, set bool) {
	if set {
		out.gauge(desc, 1)
	} else {
		out.gauge(desc, 0)
	}
}

func (out sink) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	for i, label := range labels {
		labels[i] = boundedValue(label)
	}
	out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("cardguard_"+name, help, labels, nil)
}
