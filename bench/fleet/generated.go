package fleet

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/cardguard/cardguard/series"
)

// A shape describes several metrics that have the same labels.
type shape struct {
	// name is a format that takes the metric's number, or the name of one metric.
	name    string
	metrics int
	// sets is the number of label sets in each metric. Each is one series or, with buckets, a histogram.
	sets    int
	buckets int
	labels  []varying
}

// A varying label takes its values in turn, each for run label sets. They are
// width bytes long, and random, like the ids that make up most of a real series.
type varying struct {
	name               string
	values, run, width int
}

// Generated returns made-up jobs with about the series, metric names, share of
// histograms and bytes that those of a real cluster have.
func Generated() []Job {
	request := []varying{{"component", 1, 1, 9}, {"verb", 6, 1, 5}, {"resource", 60, 6, 16}, {"group", 12, 30, 16}, {"version", 2, 90, 2}}
	queue := []varying{{"name", 40, 1, 32}, {"type", 3, 14, 8}}
	container := []varying{{"id", 48, 1, 110}, {"name", 48, 1, 50}, {"image", 12, 4, 32}, {"namespace", 4, 12, 9}, {"pod", 16, 3, 24}}
	pod := []varying{{"namespace", 4, 5, 9}, {"pod", 20, 1, 24}, {"uid", 20, 1, 36}}
	device := []varying{{"device", 9, 1, 7}, {"mode", 3, 3, 8}}
	runtime := []shape{{"go_gc_cycles_%d_total", 8, 1, 0, nil}, {"go_memstats_heap_%d_bytes", 24, 1, 0, nil}}

	random := rand.New(rand.NewPCG(1, 1))
	job := func(name string, shapes ...shape) Job {
		j := Job{Name: name}
		for _, s := range shapes {
			j.Exposed = append(j.Exposed, s.expose(random)...)
		}
		return j
	}
	return []Job{
		job(CAdvisor,
			shape{"container_cpu_usage_%d_seconds_total", 36, 48, 0, container},
			shape{"container_memory_usage_%d_bytes", 56, 48, 0, container},
			shape{"container_tasks_state", 1, 240, 0, append(container, varying{"state", 5, 48, 10})},
			shape{"container_memory_failures_total", 1, 192, 0, append(container, varying{"failure_type", 4, 48, 9})}),
		job("etcd", append(runtime,
			shape{"etcd_disk_%d_duration_seconds", 28, 1, 15, nil},
			shape{"etcd_server_calls_%d_total", 3, 300, 0, request},
			shape{"etcd_debugging_store_%d", 54, 1, 0, nil})...),
		job("kube-apiserver", append(runtime,
			shape{"etcd_request_duration_seconds", 1, 200, 24, request},
			shape{"apiserver_request_%d_duration_seconds", 4, 120, 20, request},
			shape{"workqueue_%d_duration_seconds", 14, 40, 10, queue},
			shape{"apiserver_storage_objects_%d_total", 24, 70, 0, request},
			shape{"apiserver_flowcontrol_%d_seats", 250, 1, 0, nil})...),
		job("kube-state-metrics",
			shape{"kube_pod_container_status_%d", 80, 20, 0, pod},
			shape{"kube_node_status_%d", 88, 1, 0, []varying{{"node", 1, 1, 12}}}),
		job(NodeExporter, append(runtime,
			shape{"node_disk_operations_%d_total", 230, 9, 0, device},
			shape{"node_netstat_segments_%d", 920, 1, 0, nil})...),
	}
}

func (s shape) expose(random *rand.Rand) (exposed []Exposed) {
	sets := make([][]string, s.sets)
	for _, l := range s.labels {
		values := l.makeValues()
		for i := range sets {
			sets[i] = append(sets[i], l.name, values[i/l.run%l.values])
		}
	}
	for metric := range s.metrics {
		name := s.name
		if s.metrics > 1 {
			name = fmt.Sprintf(s.name, metric)
		}
		for _, set := range sets {
			add := func(value float64, pairs ...string) {
				exposed = append(exposed, Exposed{series.FromStrings(slices.Concat(set, pairs)...), value})
			}
			value := math.Floor(math.Pow(10, 9*random.Float64()-3))
			if s.buckets == 0 {
				add(value, series.NameLabel, name)
				continue
			}
			bucketName := name + "_bucket"
			for b := 1; b < s.buckets; b++ {
				bound := strconv.FormatFloat(math.Ldexp(0.005, b), 'g', -1, 64)
				add(math.Floor(value*float64(b)/float64(s.buckets)), series.NameLabel, bucketName, series.BucketLabel, bound)
			}
			add(value, series.NameLabel, bucketName, series.BucketLabel, "+Inf")
			add(value*random.Float64(), series.NameLabel, name+"_sum")
			add(value, series.NameLabel, name+"_count")
		}
	}
	return exposed
}

// makeValues gives a label the same values in every metric.
func (l varying) makeValues() []string {
	random := rand.New(rand.NewPCG(series.NewHasher(0).Text(l.name), 0))
	values := make([]string, l.values)
	for i := range values {
		value := strconv.Itoa(i) + "-"
		for len(value) < l.width {
			value += strconv.FormatUint(random.Uint64(), 16)
		}
		values[i] = value[:l.width]
	}
	return values
}
