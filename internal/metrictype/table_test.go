package metrictype_test

import (
	"fmt"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

func newTable() *metrictype.Table {
	return metrictype.NewTable(memory.NewBudget(1 << 20).NewAccount(memory.Cache))
}

func describe(t *testing.T, table *metrictype.Table, rules *policy.Rules, selector string) string {
	ls, err := policy.ParseSeries(selector)
	if err != nil {
		t.Fatal(err)
	}
	typ := table.Of(rules, ls)
	if typ.IsGuess() {
		return fmt.Sprint(typ.As, " ", typ.Source, "?")
	}
	return fmt.Sprint(typ.As, " ", typ.Source)
}

func TestMergesComeBeforeMetadataAndMetadataBeforeNames(t *testing.T) {
	learned := newTable()
	for family, typ := range map[string]model.MetricType{
		"jobs": "gauge", "sent": "counter", "rpc": "summary", "queue": "gaugehistogram", "build": "info",
		"keys_total": "gauge", "disk_ratio": "gauge", "client_seconds_max": "gauge", "odd": "nonsense",
	} {
		if first, second := learned.Learn(family, typ), learned.Learn(family, typ); (first != nil) != (family != "odd") || second != nil {
			t.Errorf("learning %s gave the records %q and %q", family, first, second)
		}
	}
	learned.LearnValues("pgfault", metrictype.OnlyRises)
	table := newTable()
	learned.Save(func(record []byte) {
		if table.Load(record[:len(record)-1]) == nil {
			t.Error("a short record loads")
		}
		if err := table.Load(record); err != nil {
			t.Error(err)
		}
	})
	rules, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(`merges: [{match: 'jobs{a="b"}', as: min}]`)})
	if err != nil {
		t.Fatal(err)
	}
	for selector, want := range map[string]string{
		`jobs{a="b"}`: "min merges", "jobs": "sum metadata", "jobs_total": "counter name",
		"sent": "counter metadata", "sent_total": "counter metadata", "sent_created": "min metadata",
		"rpc_sum": "counter metadata", "queue_bucket": "sum metadata", "build_info": "max metadata",
		"keys_total": "sum metadata", "disk_ratio": "max metadata", "odd": "sum name?", "up": "min name?",
		"boot_time_seconds": "max name?", `x_bucket{le="1"}`: "counter name", `x_bucket{vmrange="1...2"}`: "counter name",
		"cpu_celsius": "max name?", "client_seconds_max": "max metadata", "pool_min_idle": "min name?",
		"CPUUtilization": "max name?", "JVMUptime": "max name?", "IDs": "sum name?", "node_hwmon_temp3": "max name?",
		"ipmi_temperatures": "max name?", "request_99thpercentile": "max name?",
		"oldestMessageAge": "max name?", "cpu_usage_percent": "max name?", "room_temperature": "max name?",
		"storage_bytes": "sum name?", "worker_inputBytes_Count": "counter name?", "node_memory_MemTotal": "sum name?",
		"node_netstat_Tcp_ActiveOpens": "counter name?", "max_retries": "max name?", "errors_rate": "sum name?",
		"pgfault": "counter values?", "max_retries_total": "counter name",
	} {
		if got := describe(t, table, rules, selector); got != want {
			t.Errorf("%s merges as %s, want %s", selector, got, want)
		}
	}
}

func TestValuesCorrectTheName(t *testing.T) {
	const now = 1_800_000_000_000
	for _, c := range []struct {
		name   string
		values []float64
		want   string
	}{
		{"jvm_thread_count", []float64{10, 14, 10}, "sum values?"},
		{"cpu_count", []float64{8, 8, 8}, "sum values?"},
		{"errors_count", []float64{8, 8, 8}, "counter name?"},
		{"consecutive_failures", []float64{1, 2, 0, 1, 0}, "sum values?"},
		{"cluster_max_shard_count", []float64{8, 8, 8}, "max values?"},
		{"replication_lag_count", []float64{8, 8, 8}, "sum values?"},
		{"under_min_isr_partition_count", []float64{8, 8, 8}, "sum values?"},
		{"pending_retries", []float64{3, 3, 3}, "sum name?"},
		{"backup_last_run_errors", []float64{0, 4, 0}, "sum values?"},
		{"redis_evicted_keys", []float64{1e6, 1e6 + 10, 1e6 + 20, 5}, "counter values?"},
		{"redis_db_keys", []float64{1e6, 1e6 + 10, 1e6 + 20, 5}, "sum name?"},
		{"thin_pool_bytes", []float64{1e6, 1e6 + 10, 1e6 + 20, 5}, "sum name?"},
		{"calls_count", []float64{8, 9, 10}, "counter name?"},
		{"requests_count", []float64{1, 0, 1, 0}, "sum values?"},
		{"keys_total", []float64{100, 104, 100, 103}, "sum values?"},
		{"restarting_total", []float64{10, 20, 30, 10, 20, 30, 10}, "counter name"},
		{"node_vmstat_pgfault", []float64{1e6, 1e6 + 10, 1e6 + 20, 5}, "counter values?"},
		{"heap_bytes", []float64{1e6, 1e6 + 10, 1e6 + 20, 5}, "sum name?"},
		{"jobs", []float64{5, 9, 0}, "sum values?"},
		{"process_uptime_seconds", []float64{9000, 9015, 9030, 5}, "max name?"},
		{"backup_finished", []float64{now/1000 - 3600, now/1000 - 60}, "max values?"},
		{"backup_finished", []float64{now - 5000, 0}, "max values?"},
		{"disk_bytes", []float64{now / 1000}, "sum values?"},
	} {
		var e metrictype.Evidence
		for range 2 {
			e.AddSource(now, c.values[0])
			for i := 1; i < len(c.values); i++ {
				e.AddStep(now, c.values[i-1], c.values[i])
			}
		}
		table := newTable()
		table.LearnValues(c.name, e.Behaviour())
		if got := describe(t, table, nil, c.name); got != c.want {
			t.Errorf("%s with the values %v merges as %s, want %s", c.name, c.values, got, c.want)
		}
	}
}

func TestAFloodOfNamesExpires(t *testing.T) {
	budget := memory.NewBudget(1 << 20)
	table := metrictype.NewTable(budget.NewAccount(memory.Cache))
	table.Advance(1)
	table.LearnValues("merged", metrictype.Unclear)
	for n := range 20_000 {
		table.Learn(fmt.Sprint("flood_", n), model.MetricTypeGauge)
	}
	table.Learn("merged", model.MetricTypeCounter)
	for tick := range uint64(3 * window.TicksPerWindow) {
		if table.Advance(2 + tick); table.Declared("merged") != model.MetricTypeCounter {
			t.Fatalf("at tick %d a metric in use has no type", tick)
		}
	}
	if budget.Used() > 1000 || table.Learn("late", model.MetricTypeGauge) == nil {
		t.Errorf("after three windows the table holds %d bytes", budget.Used())
	}
}
