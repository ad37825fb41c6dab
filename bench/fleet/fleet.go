// Package fleet is the benchmark's workload: the series of many Kubernetes
// clusters, as their Prometheus servers would send them. Series are worked out
// from their number, so a fleet of any size takes the memory of one target of
// each job.
package fleet

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/cardguard/cardguard/series"
)

// The jobs that run on each node of a cluster. Any other has one target a cluster.
const (
	NodeExporter = "node-exporter"
	CAdvisor     = "cadvisor"
	// Kubelet is cAdvisor under the name that kube-prometheus gives it.
	Kubelet = "kubelet"
)

// Nodes is the number of nodes in a cluster.
const Nodes = 8

// Job is what each target of one job exposes.
type Job struct {
	Name    string
	Exposed []Exposed
}

// Exposed is one line of a scrape body.
type Exposed struct {
	Labels series.Labels
	Value  float64
}

// Series is one series of a fleet.
type Series struct {
	// Labels are sorted, and include cluster, instance, job and prometheus.
	Labels series.Labels
	// Target numbers the target that exposes the series.
	Target int
	// Group is the number of the first series of its histogram or summary, or else its own.
	Group int
	base  float64
}

// Value returns the series' value at a scrape. It rises with every scrape, and
// keeps the order of a histogram's buckets.
func (s Series) Value(scrape int) float64 {
	growth := math.Abs(s.base) * float64(scrape*(1+s.Target%7)) / 1000
	if s.base == math.Trunc(s.base) {
		growth = math.Floor(growth)
	}
	return s.base + growth + float64(scrape)
}

// Fleet numbers its series from 0, target by target. It is safe for concurrent use.
type Fleet struct {
	targets []target
	size    int
}

type target struct {
	first  int
	labels series.Labels
	lines  []line
}

type line struct {
	Exposed
	group int
}

var targetLabels = []string{"cluster", "instance", "job", "prometheus"}

// New returns the whole number of clusters, at least one, that comes closest to size series.
func New(jobs []Job, size int) *Fleet {
	lines := make([][]line, len(jobs))
	for j, job := range jobs {
		lines[j] = linesOf(job)
	}
	f := &Fleet{}
	for cluster := 0; cluster == 0 || f.size > 0 && f.size+f.size/cluster/2 < size; cluster++ {
		for j, job := range jobs {
			for _, instance := range instances(job.Name, j, cluster) {
				f.targets = append(f.targets, target{first: f.size, lines: lines[j], labels: series.FromStrings(
					"cluster", fmt.Sprintf("prod-eu-%02d", cluster), "instance", instance,
					"job", job.Name, "prometheus", "monitoring/k8s",
				)})
				f.size += len(lines[j])
			}
		}
	}
	return f
}

func instances(job string, number, cluster int) (addresses []string) {
	port, count := 8000+number, 1
	switch job {
	case NodeExporter:
		port, count = 9100, Nodes
	case CAdvisor, Kubelet:
		port, count = 10250, Nodes
	}
	for node := range count {
		addresses = append(addresses, fmt.Sprintf("10.%d.%d.%d:%d", cluster/256, cluster%256, 10+node, port))
	}
	return addresses
}

// linesOf renames labels that clash with a target's, as Prometheus does, and groups parts.
func linesOf(job Job) []line {
	hasher := series.NewHasher(0)
	groups := map[series.ID]int{}
	lines := make([]line, len(job.Exposed))
	for i, e := range job.Exposed {
		e.Labels = slices.Clone(e.Labels)
		for k, l := range e.Labels {
			if slices.Contains(targetLabels, l.Name) {
				e.Labels[k].Name = "exported_" + l.Name
			}
		}
		e.Labels.Sort()
		family := hasher.FamilyID(hasher.ID(e.Labels), e.Labels, series.PartOf(e.Labels))
		if _, ok := groups[family]; !ok {
			groups[family] = i
		}
		lines[i] = line{e, groups[family]}
	}
	return lines
}

// Len returns the number of series.
func (f *Fleet) Len() int { return f.size }

// Series returns series i. Its labels are written over buf, which may be nil.
func (f *Fleet) Series(buf series.Labels, i int) Series {
	n := sort.Search(len(f.targets), func(n int) bool { return f.targets[n].first > i }) - 1
	t := &f.targets[n]
	l := &t.lines[i-t.first]

	buf, added := buf[:0], t.labels
	for _, own := range l.Labels {
		for len(added) > 0 && added[0].Name < own.Name {
			buf, added = append(buf, added[0]), added[1:]
		}
		buf = append(buf, own)
	}
	return Series{Labels: append(buf, added...), Target: n, Group: t.first + l.group, base: l.Value}
}
