package server

import (
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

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

// startReloader returns a reloader, and what polls it and checks the loads since the last call.
func startReloader(t *testing.T, now func() time.Time, patterns ...string) (*reloader, func(step string, want ...string)) {
	var got reloads
	r := &reloader{patterns: patterns, now: now, logger: slog.New(slog.DiscardHandler), target: &got}
	_, err := r.loadAtStart()
	must(t, err)
	return r, func(step string, want ...string) {
		t.Helper()
		for range 4 {
			r.poll()
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: loaded %q, want %q", step, got, want)
		}
		got = nil
	}
}

func TestAGlobThatMatchesNothingKeepsItsRules(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "base.yaml", limits("a"))
	writeFile(t, "d/1.yaml", limits("b"))
	r, expect := startReloader(t, time.Now, "base.yaml", "./d/*.yaml", "never/*.yaml")

	must(t, os.Rename("d", "away"))
	expect("the folder is gone", "rejected")
	if r.reload() == nil {
		t.Error("a reload by hand lifted the limits")
	}
	must(t, os.Rename("away", "d"))
	expect("the folder is back", "rejected", "ab")

	writeFile(t, "d/1.yaml", "# none")
	expect("only a comment is left", "a")
	must(t, os.Remove("d/1.yaml"))
	expect("the file without rules is gone", "a")
}

func TestRulesExpireWithoutAChangeToTheFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "1.yaml", limits("a", "b, expires: 2029-12-31", "c, expires: 2030-01-01T13:00:00Z", "d, expires: 2030-01-01"))
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	_, expect := startReloader(t, func() time.Time { return now }, "1.yaml")

	expect("at noon")
	now = now.Add(time.Hour)
	expect("at one", "ad")
	writeFile(t, "1.yaml", "limits: [{name: d}]")
	expect("a mistake", "rejected")
	now = now.Add(11 * time.Hour)
	expect("at midnight, with the mistake still there", "a", "rejected")
}

func TestPollingFollowsTheFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "1.yaml", limits("a"))
	r, expect := startReloader(t, time.Now, "*.yaml")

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
