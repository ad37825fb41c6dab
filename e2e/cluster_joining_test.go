package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

// sessions is a storage, and writes to it through guards that limit the metric sessions.
type sessions struct {
	*testing.T
	storage *harness.Prometheus
	clock   scrapeClock
}

func startSessions(t *testing.T) *sessions { return &sessions{T: t, storage: harness.StartStorage(t)} }

func (s *sessions) options(limit int, flags ...string) harness.GuardOptions {
	return harness.GuardOptions{Upstream: s.storage.WriteURL, Rules: sessionLimit(limit), Flags: flags}
}

// expectPassing offers the users from first up to end, the last ones first, and
// expects those below passingEnd to be stored.
func (s *sessions) expectPassing(guard *harness.Guard, first, end, passingEnd int) {
	s.Helper()
	at := s.clock.next()
	harness.Write(s.T, guard.WriteURL, nil, append(perUser(at, 1, "sessions", passingEnd, end), perUser(at, 1, "sessions", first, passingEnd)...)...)
	passed := s.storage.Read("sessions").Between(at, at)
	harness.Check(s.T, equal("series that passed", len(passed), passingEnd-first))
	for key, series := range passed {
		if series.Labels.Get("user_id") >= userID(passingEnd) {
			s.Fatalf("%s passed", key)
		}
	}
}

// expectOneBudget fills a budget of ten through two guards.
func (s *sessions) expectOneBudget(guards fleet) {
	s.Helper()
	s.expectPassing(guards[0], 0, 6, 6)
	s.expectPassing(guards[1], 6, 10, 10)
	for _, guard := range guards {
		s.expectPassing(guard, 0, 20, 10)
	}
}

func expectMention(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestClusterTakesInGuardsThatAreNewOrStartedWithoutValkey(t *testing.T) {
	t.Parallel()
	s, valkey := startSessions(t), harness.StartValkey(t)
	guards := startFleet(t, 2, valkey.URL, s.options(10))
	s.expectOneBudget(guards)
	guards = append(guards, startFleet(t, 1, valkey.URL, s.options(10))...)
	s.expectPassing(guards[2], 0, 20, 10)

	valkey.Kill()
	guards[0].Restart()
	s.expectPassing(guards[0], 0, 20, 10)
	late := startFleet(t, 1, valkey.URL, s.options(10))[0]
	guards = append(guards, late)
	guards.awaitCutOff(t)
	s.expectPassing(late, 100, 110, 110) // it knows of no other series
	s.expectPassing(late, 100, 120, 110)

	valkey.Start()
	harness.Eventually(t, "the late guard has started again", func() error {
		return equal("starts", strings.Count(late.Log(), "msg=Ready"), 2)
	})
	guards.awaitWhole(t)
	guards.await(t, "has the cluster's budget", func(g *harness.Guard) error {
		if r := g.Report(); len(r.Rules) == 1 {
			return equal("the budget", fullest(r.Rules[0]), "10/10")
		}
		return errors.New("it has no tenant")
	})
	s.expectPassing(late, 0, 100, 10)
	for _, guard := range []*harness.Guard{late, guards[1]} {
		s.expectPassing(guard, 100, 120, 110) // those that flowed through the late guard go on
	}
}

func TestClusterRefusesAGuardWithAnotherWindow(t *testing.T) {
	t.Parallel()
	valkey := harness.StartValkey(t)
	guards := startFleet(t, 1, valkey.URL, harness.GuardOptions{})
	expectMention(t, failToStart(t, "--cluster.url="+valkey.URL, "--window=5m"), "can't join", "--window=5m", "--window=20m")
	guards.awaitWhole(t)

	guards[0].Stop()
	startFleet(t, 1, valkey.URL, harness.GuardOptions{Window: 5 * time.Minute}).awaitWhole(t)
}

func TestClusterLetsRulesDifferDuringARollout(t *testing.T) {
	t.Parallel()
	s := startSessions(t)
	guards := startFleet(t, 2, harness.StartValkey(t).URL, s.options(10))
	old, updated := guards[0], guards[1]
	s.expectOneBudget(guards)

	updated.SetRules(sessionLimit(15))
	s.expectPassing(old, 0, 20, 10)
	s.expectPassing(updated, 0, 15, 15)
	s.expectPassing(old, 0, 20, 15) // they flow, so the old maximum can't refuse them

	updated.SetRules(`limits: [{name: renamed, match: sessions, by: [job], max_series: 5}]`)
	for _, guard := range []*harness.Guard{updated, old, updated} {
		s.expectPassing(guard, 0, 20, 15)
	}
}

func TestClusterListenerServesNoSender(t *testing.T) {
	t.Parallel()
	s, address := startSessions(t), harness.FreeAddress(t)
	guard := startFleet(t, 1, harness.StartValkey(t).URL, s.options(10, "--cluster.listen-address="+address))[0]
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	for _, token := range []string{"", "guessed"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+address+"/api/v1/write", bytes.NewReader([]byte{0}))
		harness.Check(t, err)
		request.Header.Set("X-Cardguard-Token", token)
		response, err := client.Do(request)
		harness.Check(t, err)
		harness.Check(t, response.Body.Close())
		expect(t, equal("the status without the token", response.StatusCode, http.StatusForbidden))
	}
	expect(t, equal("accepted writes", guard.OwnMetric("cardguard_write_requests_total"), 0))
}
