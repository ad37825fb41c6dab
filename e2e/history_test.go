package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

var weeksWindow = flag.Duration("weeks-window", 0, "play the five weeks with this window and 1,000 metrics, and time the pages")

// playWeeks plays up to now on a simulated clock, with an explosion on the third day.
// It returns a copy of the folder as a kill would leave it.
func playWeeks(t *testing.T, length time.Duration, metrics int) (folder string, explosion time.Time) {
	const day = 24 * time.Hour
	end, tick := time.Now(), window.Tick(length)
	now, live := end.Add(-35*day), t.TempDir()
	explosion = now.Add(2*day + 9*time.Hour)
	g, err := guard.Open(guard.Options{
		Window: length, MemoryLimit: 2 << 30, StoragePath: live, Storage: upstream.Discard, TeamLabel: "namespace", Now: func() time.Time { return now },
	})
	harness.Check(t, err)
	defer g.Close(context.Background())
	decoder := remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher(), MaxDecodedBytes: 64 << 20})

	var batch remotewrite.Builder
	add := func(metric string, team int, label string, value int) {
		batch.Add(series.FromStrings("__name__", metric, "job", "app", "namespace", fmt.Sprintf("team%02d", team), label, strconv.Itoa(value)),
			[]series.Sample{{Timestamp: now.UnixMilli(), Value: 1}}, nil, nil)
	}
	for ticks, users := 0, 0; now.Before(end); ticks++ {
		// Once a slice is enough to keep a series.
		if ticks%window.TicksPerSlice == 0 {
			for i := range 4 * metrics {
				add(fmt.Sprintf("app_subsystem_%d_operations_total", i%metrics), i%41%40, "shard", i)
			}
			// One team gains a series every six hours.
			for i := range 20 + ticks*int(tick/time.Second)/(6*3600) {
				add("queue_depth", 3, "queue", i)
			}
			for i := range 30 {
				add("logins_total", 7, "user", i)
			}
		}
		if since := now.Sub(explosion); since > 0 && since < length/2 {
			for range 400 {
				users++
				add("logins_total", 7, "user", 1000+users)
			}
		}
		if batch.Len() > 0 {
			req, err := decoder.Decode(batch.Encode(remotewrite.V1).Snappy, remotewrite.Format{Version: remotewrite.V1, Encoding: remotewrite.Snappy})
			harness.Check(t, err)
			expect(t, equal("the write is accepted", g.Write(t.Context(), req, upstream.Sender{}).OK(), true))
			req.Release()
			batch.Reset()
		}
		now = now.Add(tick)
		g.Advance(tick)
	}
	folder = filepath.Join(t.TempDir(), "data")
	harness.Check(t, os.CopyFS(folder, os.DirFS(live)))
	return folder, explosion
}

func TestAnExplosionOfFiveWeeksAgoIsFoundFromTheOverview(t *testing.T) {
	length, metrics := 16*time.Hour, 50
	if *weeksWindow > 0 {
		length, metrics = *weeksWindow, 1000
	}
	folder, explosion := playWeeks(t, length, metrics)
	file, err := os.Stat(filepath.Join(folder, history.FileName))
	harness.Check(t, err)
	t.Logf("the history has %.1f MiB", float64(file.Size())/(1<<20))
	g := harness.StartGuard(t, harness.GuardOptions{Window: length, Flags: []string{"--storage.path=" + folder}})

	page := tab{t, startChromium(t)}
	page.open(g.URL)
	page.follow("#findings .headline", "#reason")
	page.reads("user exploded in logins_total", "team07", "Resolved", "No rule held it")
	page.until(`/Peak\s+[78],\d{3}/.test(document.querySelector(".tiles").innerText) && document.querySelector(".plot polyline")`)
	finding := page.text(`location.pathname + location.search`)
	page.follow(`.tiles a`, "#range")
	page.reads("Found an explosion of user in logins_total")

	page.follow(`.choices a:last-child`, "#grown-metrics")
	page.until(`document.querySelector("#grown-metrics a").innerText == "queue_depth" && document.querySelector("#grown-teams a").innerText == "team03"`)
	page.text(`window.box = document.querySelector(".plot").getBoundingClientRect(), [["pointerdown", .02], ["pointerup", .2]].forEach(([type, at]) =>
		document.querySelector(".plot").dispatchEvent(new PointerEvent(type, {bubbles: true, clientX: box.left + at * box.width}))), ""`)
	page.until(`Math.round((new Date(range.end.value) - new Date(range.start.value)) / 864e5) == 6 && document.readyState == "complete"`)
	const field = "2006-01-02T15:04:05"
	page.text(fmt.Sprintf(`range.start.value = %q, range.end.value = %q, range.requestSubmit(), ""`,
		explosion.Add(-24*time.Hour).UTC().Format(field), explosion.Add(max(length*3/4, 40*time.Minute)).UTC().Format(field)))
	page.until(`Math.round((new Date(range.end.value) - new Date(range.start.value)) / 864e5) <= 2 && document.querySelector("#findings")`)
	if length > 2*time.Hour { // or the explosion is shorter than the hour between two points
		page.until(`document.querySelector("#grown-metrics a").innerText == "logins_total" && document.querySelector("#grown-teams a").innerText == "team07"`)
	}
	whole := harness.GetData[report.History](t, g.URL+"/api/v1/history?team=team07&start=0", nil)
	expect(t, near("the team's peak", slices.Max(whole.Total.Offered)-whole.Total.Offered[len(whole.Times)/2], 7800, 0.05))

	if *weeksWindow > 0 {
		timePages(t, g, "/", finding, "/teams", "/team?team=team07", "/history", "/history?last=7d", "/history?team=team07",
			"/metric?name=queue_depth", "/rules", "/explain?series=queue_depth", "/api/v1/events", "/api/v1/history?start=0")
	}
}

func timePages(t *testing.T, g *harness.Guard, paths ...string) {
	for _, path := range paths {
		var times []time.Duration
		cpu := g.OwnMetric("process_cpu_seconds_total")
		for range 11 {
			began := time.Now()
			harness.Get(t, g.URL+path, nil)
			times = append(times, time.Since(began))
		}
		slices.Sort(times)
		cpu = (g.OwnMetric("process_cpu_seconds_total") - cpu) / 11
		if t.Logf("%-40s median %v, slowest %v, %.0f ms of CPU", path, times[5], times[10], 1000*cpu); times[5] > 100*time.Millisecond {
			t.Errorf("%s takes over 100 ms", path)
		}
	}
}

// A limit on the size of files fails writes as a full disk does, and needs no root.
func TestAFullDiskStopsOnlyTheHistory(t *testing.T) {
	storage, write, web := harness.StartStorage(t), harness.FreeAddress(t), harness.FreeAddress(t)
	g := harness.Run(t, harness.Answers("http://"+web+"/-/ready"), "/bin/sh", "-c", `trap "" XFSZ; ulimit -f 40; exec "$@"`, "sh", harness.Binary(t),
		"--upstream.url="+storage.WriteURL, "--write.listen-address="+write, "--web.listen-address="+web, "--window=4s")
	var clock scrapeClock
	harness.Eventually(t, "the guard warns, and its plot goes on", func() error {
		harness.Write(t, "http://"+write+"/api/v1/write", nil, perUser(clock.next(), 1, "visits", 0, 50)...)
		r := harness.GetData[report.Report](t, "http://"+web+"/api/v1/report", nil)
		points := len(harness.GetData[report.History](t, "http://"+web+"/api/v1/history", nil).Times)
		return equal(fmt.Sprint(r.Warnings, points), strings.Contains(fmt.Sprint(r.Warnings), "history can't be written") && points > 20, true)
	})
	last := clock.next()
	harness.Write(t, "http://"+write+"/api/v1/write", nil, perUser(last, 1, "visits", 0, 60)...)
	awaitSeries(t, storage, "visits", 60)
	harness.Get(t, "http://"+web+"/history", nil)
	g.Kill()
}

func TestAGuardThatJoinsHasTheClustersHistory(t *testing.T) {
	t.Parallel()
	options := harness.GuardOptions{
		Rules: "limits: [{name: cap, max_series: 10}]", Window: 8 * time.Second, Flags: []string{"--cluster.url=" + harness.StartValkey(t).URL},
	}
	first := harness.StartGuard(t, options)
	var clock scrapeClock
	var events []report.Event
	harness.Eventually(t, "the budget is full, and some time has passed", func() error {
		harness.Write(t, first.WriteURL, nil, perUser(clock.next(), 1, "visits", 0, 50)...)
		events = harness.GetData[[]report.Event](t, first.URL+"/api/v1/events", nil)
		return equal("events and points", len(events) == 2 && len(harness.GetData[report.History](t, first.URL+"/api/v1/history", nil).Times) > 15, true)
	})

	joined := time.Now()
	second := harness.StartGuard(t, options)
	harness.Eventually(t, "the new guard has the team's figures", func() error {
		harness.Write(t, first.WriteURL, nil, perUser(clock.next(), 1, "visits", 0, 50)...)
		teams := harness.GetData[[]report.Team](t, second.URL+"/api/v1/teams", nil)
		return equal(fmt.Sprint(teams), len(teams) == 1 && teams[0].RefusedSeries == 40 && teams[0].SamplesPerSecond > 0, true)
	})
	expect(t, equal("its events", fmt.Sprint(harness.GetData[[]report.Event](t, second.URL+"/api/v1/events", nil)), fmt.Sprint(events)))
	h := harness.GetData[report.History](t, second.URL+"/api/v1/history?start=0", nil)
	expect(t, equal("it has points from before it joined", h.Times[1].Before(joined), true))
}
