package upstream

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestAuthorizeAsksOnlyAboutSendersNotAcceptedLately(t *testing.T) {
	storage, url := newRecorder(t)
	now := time.Now()
	r := newRemote(t, Options{URL: url, Now: func() time.Time { return now }})
	expect := func(step string, from Sender, wantOK bool, wantProbes int) {
		t.Helper()
		storage.take()
		_, ok := r.Authorize(t.Context(), from)
		if probes := storage.take(); ok != wantOK || len(probes) != wantProbes {
			t.Errorf("%s: authorised %t after %d empty writes, want %t after %d", step, ok, len(probes), wantOK, wantProbes)
		}
	}
	alice := sender("a", "alice")

	expect("first", alice, true, 1)
	expect("again", alice, true, 0)
	expect("another tenant", sender("b", "alice"), true, 1)
	expect("another token", sender("a", "bob"), true, 1)
	expect("no credentials", Sender{Tenant: "a"}, true, 1)

	for range 60 {
		now = now.Add(time.Minute)
		r.Send(t.Context(), oneSample(), alice)
	}
	expect("after an hour of accepted writes", alice, true, 0)
	now = now.Add(2 * generationAge)
	expect("after a silence", alice, true, 1)

	storage.answerWith(http.StatusInternalServerError)
	for range 60 {
		now = now.Add(time.Minute)
		r.Send(t.Context(), oneSample(), alice)
	}
	expect("during an outage", alice, true, 0)

	storage.answerWith(http.StatusForbidden)
	r.Send(t.Context(), oneSample(), alice)
	expect("revoked", alice, false, 1)
	storage.answerWith(http.StatusNoContent)
	expect("restored", alice, true, 1)
}

func TestAnswersToTheEmptyWrite(t *testing.T) {
	const authorised = 0
	for status, want := range map[int]int{200: authorised, 400: authorised, 415: authorised, 302: 503, 401: 401, 403: 403, 404: 404, 429: 503, 500: 500} {
		storage, url := newRecorder(t)
		storage.answerWith(status)
		refusal, ok := newRemote(t, Options{URL: url}).Authorize(t.Context(), sender("a", "alice"))
		if ok != (want == authorised) || refusal.Status != want {
			t.Errorf("%d gives %d, %t", status, refusal.Status, ok)
		}
		if probe := storage.take()[0]; probe.ContentLength != 1 || probe.Header.Get("Authorization") != "Bearer alice" {
			t.Errorf("the empty write has %d bytes and %v", probe.ContentLength, probe.Header)
		}
	}
}

func TestShardsShareOneEmptyWrite(t *testing.T) {
	storage, url := newRecorder(t)
	r := newRemote(t, Options{URL: url})
	var shards sync.WaitGroup
	for range 50 {
		shards.Go(func() {
			if _, ok := r.Authorize(t.Context(), sender("a", "alice")); !ok {
				t.Error("refused")
			}
		})
	}
	shards.Wait()
	if n := len(storage.take()); n != 1 {
		t.Errorf("%d empty writes", n)
	}
}

func TestOwnCredentialsAreTriedOnlyForATenant(t *testing.T) {
	storage, url := newRecorder(t)
	storage.answerWith(http.StatusForbidden)
	r := newRemote(t, Options{URL: url, ConfigFile: writeConfig(t, "authorization: {credentials: x}", nil)})
	if _, ok := r.Authorize(t.Context(), Sender{}); !ok || len(storage.take()) > 0 {
		t.Error("a sender that brings nothing of its own was tried")
	}
	if refusal, ok := r.Authorize(t.Context(), Sender{Tenant: "unknown"}); ok || refusal.Status != 503 {
		t.Errorf("a tenant that the storage refuses gets %d, %t", refusal.Status, ok)
	}
}

func TestAcceptedSendersAreBounded(t *testing.T) {
	var a accepted
	now := time.Now()
	for key := range senderKey(5 * generationSize) {
		a.add(key, now)
	}
	if n := len(a.current) + len(a.previous); n > 2*generationSize || !a.has(5*generationSize-1, now) {
		t.Errorf("%d senders are remembered", n)
	}
}

func TestWhichHeadersArePassedOn(t *testing.T) {
	received := http.Header{}
	for _, name := range []string{
		"Authorization", "X-Scope-OrgID", "THANOS-TENANT", "Retry-Attempt", "User-Agent", "X-Hop", "Keep-Alive", "TE", "Expect",
		"Proxy-Authorization", "Content-Length", "Content-Encoding", "X-VictoriaMetrics-Remote-Write-Version",
	} {
		received.Set(name, "x")
	}
	received.Set("Connection", "close, x-hop")
	want := []string{"Authorization", "Retry-Attempt", "Thanos-Tenant", "User-Agent", "X-Scope-Orgid"}

	if got := slices.Sorted(maps.Keys(HeaderFilter{}.Pass(received, false).Header)); !slices.Equal(got, want) {
		t.Errorf("passed on %v", got)
	}
	if from := (HeaderFilter{}).Pass(received, true); from.Credentials != 0 || from.Header["Authorization"] != nil {
		t.Errorf("the guard's own password is passed on: %+v", from)
	}
}

func TestWhichHeadersAreCredentials(t *testing.T) {
	for name, want := range map[string]bool{
		"Authorization": true, "Api-Key": true, "Apikey": true, "X-Auth-Token": true, "Cf-Access-Client-Secret": true, "Cookie": true,
		"X-Request-Id": false, "Traceparent": false, "Retry-Attempt": false, "Idempotency-Key": false, "X-Forwarded-For": false,
	} {
		of := func(value string) uint64 { return HeaderFilter{}.Pass(http.Header{name: {value}}, false).Credentials }
		if got := of("a") != of("b"); got != want {
			t.Errorf("%s tells senders apart: %t", name, got)
		}
	}
}
