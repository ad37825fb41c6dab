package guard

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
)

// clusterRig is a rig that can also reach its guards' Valkey.
type clusterRig struct {
	*rig
	server *harness.Valkey
	client valkey.Client
}

func newClusterRig(t *testing.T, rules string) clusterRig {
	server := harness.StartValkey(t)
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{server.Address}, DisableCache: true, ForceSingleClient: true})
	harness.Check(t, err)
	t.Cleanup(client.Close)
	d := deployment{guards: 3, start: func(t testing.TB) opener { return joining(t, server.URL) }}
	return clusterRig{newRig(t, d, rules), server, client}
}

func (r clusterRig) do(words ...string) *valkey.ValkeyMessage {
	r.Helper()
	reply, err := r.client.Do(r.Context(), r.client.B().Arbitrary(words...).Build()).ToMessage()
	r.check(err)
	return &reply
}

// commandsDuring counts what Valkey runs, the commands inside scripts included.
func (r clusterRig) commandsDuring(do func()) (commands int) {
	r.do("CONFIG", "RESETSTAT")
	do()
	_, count, _ := strings.Cut(r.do("INFO", "stats").String(), "total_commands_processed:")
	_, err := fmt.Sscanf(count, "%d", &commands)
	r.check(err)
	return commands - 1
}

// contents returns all that Valkey holds, and wants each key to expire.
func (r clusterRig) contents() (all []byte) {
	r.Helper()
	r.do("CONFIG", "SET", "rdbcompression", "no")
	keys, err := r.do("KEYS", "*").AsStrSlice()
	r.check(err)
	for _, key := range keys {
		if left, err := r.do("PTTL", key).AsInt64(); err != nil || left < 0 {
			r.Errorf("%s never expires", key)
		}
		dump, err := r.do("DUMP", key).AsBytes()
		r.check(err)
		all = append(all, dump...)
	}
	return all
}

func (r *rig) ownerIndex() int {
	r.Helper()
	i := slices.IndexFunc(r.guards, func(g *Guard) bool { return g.tenants.get(r.tenant).Peers.IsOwner() })
	if i < 0 {
		r.Fatal("no guard is the owner")
	}
	return i
}

// stopGuard stops one guard for good, and returns its folder.
func (r *rig) stopGuard(i int) (folder string) {
	r.check(r.guards[i].Close(context.Background()))
	folder = r.folders[i]
	r.guards, r.folders = slices.Delete(r.guards, i, i+1), slices.Delete(r.folders, i, i+1)
	return folder
}

func (r *rig) addGuard(folder string) {
	r.guards, r.folders = append(r.guards, r.open(folder)), append(r.folders, folder)
}

func shownTo(t testing.TB, g *Guard, tenant, metric string) []byte {
	q := report.Query{Tenant: tenant, Limit: 100}
	shown, err := json.Marshal(struct {
		Report report.Report
		Detail report.MetricDetail
	}{g.Report(q), g.Metric(q, metric)})
	harness.Check(t, err)
	return shown
}

func TestOnlyNewSeriesCostCommands(t *testing.T) {
	const requests = 30
	r := newClusterRig(t, limitOf(300))
	r.scrape(deal(users(1, 300), requests)...)
	r.wait(testWindow / 4)
	send := func(names []string) func() {
		return func() {
			for _, request := range deal(names, requests) {
				r.offer(request...)
			}
		}
	}
	for _, when := range []string{"a slice's first scrape", "its second"} {
		if got := r.commandsDuring(send(users(1, 300))); got != 0 {
			t.Errorf("%s costs %d commands", when, got)
		}
	}
	r.wait(2 * time.Second)
	if got := r.commandsDuring(send(users(1, 30000))); got > requests+2*len(r.guards) {
		t.Errorf("%d requests of an explosion cost %d commands", requests, got)
	}
}

func TestEveryGuardGivesTheWholeReport(t *testing.T) {
	r := newClusterRig(t, limitOf(600))
	names := slices.Concat(numbered(`requests{code="200",user="%d"}`, 1, 800), numbered(`requests{code="500",user="%d"}`, 1, 100))
	for range 10 {
		r.scrape(deal(names, 3)...) // each series always reaches the same guard
		r.wait(time.Minute)
	}
	r.wait(time.Minute)
	for i, g := range r.guards {
		q := report.Query{Limit: 10}
		got, labels := g.Report(q), g.Metric(q, "requests").Labels
		near := func(what string, got, want int) {
			if got < want*95/100 || got > want*105/100 {
				t.Errorf("guard %d: %s are %d, want about %d", i, what, got, want)
			}
		}
		near("offered series", got.OfferedSeries, 900)
		if rule := got.Rules[0]; got.ForwardedSeries != 600 || rule.DroppedSamples != 3000 || rule.Budgets[0].Used != 600 || !got.Exact {
			t.Errorf("guard %d reports %+v", i, got)
		}
		near("saved series", got.Rules[0].SeriesSaved, 300)
		code := labels[slices.IndexFunc(labels, func(l report.Label) bool { return l.Name == "code" })]
		near("the series of the top code", code.TopValues[0].Series, 800)
	}
}

func TestOneGuardsFailingUpstreamStopsNoClock(t *testing.T) {
	r := newClusterRig(t, limitOf(2))
	r.scrape(users(1, 2))
	r.wait(time.Minute)
	failing, working := r.guards[0].tenants.get(""), r.guards[1].tenants.get("")
	for range 54 {
		failing.clock.Answered(true)
		working.clock.Answered(false)
		r.wait(testWindow / 40)
	}
	r.wantSeries(r.scrape(users(3, 4)), users(3, 4))
}

func TestAnIdleTenantLeavesEveryGuardAndStartsAnew(t *testing.T) {
	r := newClusterRig(t, dropUser+"limits: [{name: cap, match: sessions, max_series: 1}]")
	r.scrape([]string{`sessions{id="1"}`})
	r.wait(2 * testWindow)
	// Valkey lists it for a few more seconds of real time.
	r.do("DEL", "cardguard:{cluster}:tenants")
	r.wait(testWindow / 4)
	for i, g := range r.guards {
		if g.tenants.get("") != nil {
			t.Fatalf("guard %d still has the tenant", i)
		}
	}
	second, third := []string{`sessions{id="2"}`}, []string{`sessions{id="3"}`}
	r.wantSeries(r.scrape(second, third, third), second)
	if got := r.lastValue("queue", point{`queue{user="a"}`, 3}, point{`queue{user="b"}`, 6}); got != 9 {
		t.Errorf("the merged gauge is %v, want 9", got)
	}
}

const mergeDownloads = "rewrites: [{name: no-user, match: downloads_total, drop_labels: [user]}]\n"

// download scrapes two old counters that rise by one each time, in requests of their own.
func (r *rig) download(scrapes int) {
	r.Helper()
	for range scrapes {
		r.wait(30 * time.Second)
		rise := r.clock().Sub(epoch).Seconds() / 30
		for _, p := range []point{{`downloads_total{user="a"}`, 1e6 + rise}, {`downloads_total{user="b"}`, 2e6 + rise}} {
			if answer := r.write(p); !answer.OK() {
				r.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
	}
	r.wait(time.Minute)
}

func (r *rig) wantNoSpike() {
	r.Helper()
	samples := r.storage.of("downloads_total")
	if last := samples[len(samples)-1]; r.timestamp()-last.Timestamp > 2*time.Minute.Milliseconds() {
		r.Errorf("the merged counter ends early: %v", samples)
	}
	for i := 1; i < len(samples); i++ {
		rise := samples[i].Value - samples[i-1].Value
		if rise < 0 {
			rise = samples[i].Value
		}
		if elapsed := samples[i].Timestamp - samples[i-1].Timestamp; elapsed <= 0 || rise > float64(2*elapsed/30000+2) {
			r.Fatalf("the merged counter goes from %v to %v", samples[i-1], samples[i])
		}
	}
}

func TestNoSpikeWhenValkeyAndTheOwnerAreLostTogether(t *testing.T) {
	r := newClusterRig(t, mergeDownloads)
	r.download(12)
	r.stopGuard(r.ownerIndex())
	state, err := r.do("KEYS", "*:handover").AsStrSlice()
	r.check(err)
	r.do("DEL", state[0])
	r.download(4)
	r.wantNoSpike()
}

func TestAFormerOwnerRestoresNoOldTotals(t *testing.T) {
	r := newClusterRig(t, mergeDownloads)
	r.download(4)
	former := r.stopGuard(r.ownerIndex())
	r.download(8)
	for len(r.guards) > 0 {
		r.stopGuard(0)
	}
	r.do("FLUSHALL")
	r.addGuard(former)
	r.download(4)
	r.wantNoSpike()
}

func TestWithoutValkeyAndAnOwnerOnlySourcesWait(t *testing.T) {
	r := newClusterRig(t, mergeDownloads+limitOf(2))
	r.download(2)
	r.scrape(users(1, 2))
	r.server.Kill()
	r.stopGuard(r.ownerIndex())
	r.wantSeries(r.scrape(users(1, 4)), users(1, 2))
	if answer := r.write(point{`downloads_total{user="a"}`, 3e6}); answer.Status != http.StatusServiceUnavailable {
		t.Errorf("a source got %d: %s", answer.Status, answer.Body)
	}
	if got := r.report(); got.Exact || !strings.Contains(strings.Join(got.Warnings, " "), "Valkey") {
		t.Errorf("the report doesn't say so: %+v", got)
	}
}

func TestWithoutValkeyTheOwnerGivesOutThePlaces(t *testing.T) {
	r := newClusterRig(t, limitOf(6))
	r.scrape(users(1, 2))
	r.wait(time.Minute)
	r.server.Kill()
	r.wantSeries(r.scrape(users(3, 4), users(5, 6), users(7, 8)), users(3, 6))
	wantSame := func() {
		t.Helper()
		for range r.guards {
			r.wantSeries(r.scrape(slices.Concat(users(7, 20), users(1, 6))), users(1, 6))
		}
	}
	wantSame()

	r.server.Start()
	for _, g := range r.guards {
		if g != r.guards[r.ownerIndex()] {
			g.Advance(time.Second) // the owner is the last to find Valkey again
		}
	}
	r.offer(users(30, 31)...)
	r.offer(users(32, 33)...)
	wantSame()
	if got := r.rule("cap").Budgets[0].Used; got != 6 {
		t.Errorf("the budget holds %d", got)
	}
}

func TestRemovedValuesCrossNoRollout(t *testing.T) {
	const hideUser = "rewrites: [{name: no-user, match: requests_total, drop_labels: [user]}]\n"
	r := newClusterRig(t, "")
	steady, users := numbered(`requests_total{path="/%d"}`, 1, 50), 0
	explode := func(scrapes int) {
		for range scrapes {
			r.wait(29 * time.Second)
			users += 150
			r.scrape(numbered(`requests_total{path="/",user="secret-%d"}`, users-149, users), steady)
		}
	}
	r.scrape(steady)
	r.keep(2*testWindow, steady)
	explode(16)
	r.wait(time.Minute)
	owner := r.ownerIndex()
	wantHidden := func(when string) {
		t.Helper()
		for i, g := range r.guards {
			shown, hides := shownTo(t, g, "", "requests_total"), g.currentRules() == r.options.Rules
			if len(g.tenants.get("").detection.findings()) != 1 || bytes.Contains(shown, []byte("secret")) == hides {
				t.Fatalf("%s, guard %d (which hides: %v) shows %s", when, i, hides, shown)
			}
		}
	}

	r.options.Rules = promtest.Rules(t, hideUser)
	for i, g := range r.guards {
		if i != owner {
			g.SetRules(r.options.Rules)
		}
	}
	r.wait(time.Minute)
	wantHidden("while the owner has the old rules")
	r.stopGuard(owner)
	r.guards[0].Advance(time.Second)
	wantHidden("when another takes over")

	explode(2)
	r.wait(time.Minute)
	// What the stopped guard has published runs out by itself.
	keys, err := r.do("KEYS", "*:s[uk]*:*").AsStrSlice()
	r.check(err)
	r.do(append([]string{"DEL"}, keys...)...)
	r.wait(testWindow / 4)
	if bytes.Contains(r.contents(), []byte("secret")) {
		t.Error("Valkey holds a removed value")
	}
}
