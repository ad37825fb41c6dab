package server

import (
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/cardguard/cardguard/policy"
)

// reloads notes the rule names of each load, or "rejected".
type reloads []string

func (r *reloads) RejectRules(error) { *r = append(*r, "rejected") }

func (r *reloads) SetRules(rules *policy.Rules) {
	names := ""
	for _, rule := range rules.For("").Rules() {
		names += rule.Name
	}
	*r = append(*r, names)
}

func limits(names ...string) string {
	text := "limits:\n"
	for _, name := range names {
		text += "  - {name: " + name + ", max_series: 2}\n"
	}
	return text
}

func TestPollingFollowsTheFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "1.yaml", limits("a"))
	var got reloads
	r := &reloader{patterns: []string{"*.yaml"}, logger: slog.New(slog.DiscardHandler), target: &got}
	_, err := r.loadAtStart()
	must(t, err)
	expect := func(step string, want ...string) {
		t.Helper()
		for range 4 {
			r.poll()
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: loaded %q, want %q", step, got, want)
		}
		got = nil
	}

	expect("no change")

	writeFile(t, "1.yaml", limits("a", "b"))
	r.poll()
	writeFile(t, "1.yaml", limits("a", "b", "c"))
	expect("a write in two parts", "abc")

	must(t, os.Rename("1.yaml", "1.yaml~"))
	r.poll()
	writeFile(t, "1.yaml", limits("d"))
	expect("an editor's save", "d")

	writeFile(t, "v1/2.yaml", limits("e"))
	writeFile(t, "v2/2.yaml", limits("f"))
	must(t, os.Symlink("v1", "..data"))
	must(t, os.Symlink("..data/2.yaml", "2.yaml"))
	expect("a new file in the glob", "de")
	must(t, os.Symlink("v2", "..next"))
	must(t, os.Rename("..next", "..data"))
	expect("a ConfigMap's update", "df")

	writeFile(t, "1.yaml", "")
	expect("a file of no bytes", "rejected")
	writeFile(t, "1.yaml", "limits: [{name: d}]")
	expect("a mistake", "rejected")
	writeFile(t, "1.yaml", limits("d"))
	expect("the mistake undone", "df")

	must(t, os.Remove("2.yaml"))
	must(t, r.reload())
	expect("a reload by hand, which polling does not repeat", "d")
}
