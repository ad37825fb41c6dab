package fleet

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/series"
)

func TestGeneratedFleetHasDistinctSortedSeries(t *testing.T) {
	f := New(Generated(), 200_000)
	hasher := series.NewHasher(1)
	ids, names := map[series.ID]bool{}, map[string]bool{}
	var s Series
	for i := range f.Len() {
		s = f.Series(s.Labels, i)
		if !slices.IsSortedFunc(s.Labels, func(a, b series.Label) int { return strings.Compare(a.Name, b.Name) }) {
			t.Fatalf("%v is not sorted", s.Labels)
		}
		if s.Value(1) <= s.Value(0) {
			t.Fatalf("%v goes from %v to %v", s.Labels, s.Value(0), s.Value(1))
		}
		ids[hasher.ID(s.Labels)], names[s.Labels.Metric()] = true, true
	}
	if len(ids) != f.Len() || f.Len() < 160_000 || f.Len() > 240_000 || len(names) < 1500 {
		t.Errorf("%d series, of which %d are distinct, with %d names", f.Len(), len(ids), len(names))
	}
}

func TestCorpusBecomesClusters(t *testing.T) {
	dir := t.TempDir()
	if _, err := Load(dir); err == nil {
		t.Error("loaded an empty folder")
	}
	for name, body := range map[string]string{
		"README.md":     "not a scrape",
		"api.prom":      "# TYPE h histogram\nh_bucket{le=\"+Inf\"} 2\nh_sum 1\nh_count 2\nq{job=\"x\",z=\"\"} 1\nq{job=\"x\"} 2\n",
		"cadvisor.prom": "c 1\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(body), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	jobs, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	const cluster = 4 + Nodes
	f := New(jobs, 2*cluster+5)
	if f.Len() != 2*cluster {
		t.Fatalf("%d series, want two clusters of %d", f.Len(), cluster)
	}
	const want = `q{cluster="prod-eu-01",exported_job="x",instance="10.0.1.10:8000",job="api",prometheus="monitoring/k8s"}`
	if q := f.Series(nil, cluster+3); q.Labels.String() != want || q.Group != cluster+3 {
		t.Errorf("got %v in group %d, want %s alone", q.Labels, q.Group, want)
	}
	if count := f.Series(nil, cluster+2); count.Group != cluster {
		t.Errorf("%v is in group %d, apart from its buckets", count.Labels, count.Group)
	}
}
