package guard

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
)

var update = flag.Bool("update", false, "write the state folders of the present format version")

// The rules and the traffic below are what the committed folders hold. Add to them
// only for a new version.
const storedRules = `
rewrites: [{name: no-user, match: jobs_total, drop_labels: [user]}]
limits:
  - {name: cap, match: requests, max_series: 3}
  - {name: paths, match: pages, labels: [path], max_values: 2, overflow: fold}
  - {name: latency, match: latency, max_series: 70}
autopilot: {}`

var storedSteady = slices.Concat(users(1, 5), numbered(`pages{path="%d"}`, 1, 4), histogramOf(1, 3), numbered(`requests_total{path="/%d"}`, 1, 50))

func (r *rig) countJobs() {
	count := r.clock().Sub(epoch).Seconds()
	r.write(point{`jobs_total{user="a"}`, count}, point{`jobs_total{user="b"}`, 2 * count})
}

const storedFor = 2*testWindow + testWindow/2

func storeFolders(t *testing.T, folder string) {
	r := newRig(t, alone, storedRules)
	r.tenant = "team:"
	for r.clock().Sub(epoch) < storedFor {
		r.wait(29 * time.Second)
		r.scrape(storedSteady)
		r.countJobs()
		if since := r.clock().Sub(epoch) - 2*testWindow; since > 0 {
			last := int(since/(30*time.Second)) * 100
			r.offer(numbered(`requests_total{path="/",user="%d"}`, last-99, last)...)
		} else if since == -testWindow/2 {
			r.check(r.guards[0].folder.snapshot(false))
		}
	}
	r.check(os.RemoveAll(folder))
	r.check(os.CopyFS(filepath.Join(folder, "killed"), os.DirFS(r.folders[0])))
	r.check(r.guards[0].Close(context.Background()))
	r.check(os.CopyFS(filepath.Join(folder, "stopped"), os.DirFS(r.folders[0])))
	r.guards = nil
}

func TestOpensEveryFormat(t *testing.T) {
	folderOf := func(version int) string { return filepath.Join("testdata", fmt.Sprint("format-", version)) }
	if *update {
		storeFolders(t, folderOf(state.FormatVersion))
	}
	for version := 1; version <= state.FormatVersion; version++ {
		for _, end := range []string{"killed", "stopped"} {
			t.Run(fmt.Sprint(version, "-", end), func(t *testing.T) {
				r := newRig(t, alone, storedRules)
				r.tenant, r.now = "team:", epoch.Add(storedFor)
				r.check(r.guards[0].Close(context.Background()))
				r.folders[0] = t.TempDir()
				r.check(os.CopyFS(r.folders[0], os.DirFS(filepath.Join(folderOf(version), end))))
				r.guards[0] = r.open(r.folders[0])
				checkStoredState(r, end == "stopped")
			})
		}
	}
}

func checkStoredState(r *rig, clean bool) {
	g, q := r.guards[0], report.Query{Tenant: r.tenant, Limit: 10}
	got := g.Report(q)
	if len(got.Findings) != 1 || !got.Findings[0].Autopilot || !slices.Equal(got.Findings[0].Labels, []string{"user"}) {
		r.Errorf("the findings are %+v", got.Findings)
	}
	if clean && (got.OfferedSeries < 2000 || r.rule("cap").DroppedSamples != 200 || len(g.History(q).Times) < 100) {
		r.Errorf("the counts did not carry on: %+v", got)
	}

	backwards := users(1, 5)
	slices.Reverse(backwards)
	tenanted := func(names []string) (all []string) {
		for _, name := range names {
			all = append(all, r.tenant+name)
		}
		return all
	}
	r.wantSeries(r.scrape(backwards, []string{`pages{path="4"}`, `pages{path="2"}`}, histogramOf(1, 4)),
		tenanted(users(1, 3)), tenanted([]string{`pages{path="2"}`}), tenanted(histogramOf(1, 4)))

	for range 4 {
		r.wait(30 * time.Second)
		r.countJobs()
	}
	r.wait(time.Minute)
	// After a clean stop the merged counter goes on, and after a crash it starts at 0.
	merged := r.storage.of(r.tenant + "jobs_total")
	if len(merged) == 0 || clean != (merged[0].Value > storedFor.Seconds()) {
		r.Errorf("the merged counter is %v", merged)
	}
}
