package server

import (
	"context"
	"encoding/base64"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/upstream"
)

func basicAuth(user, password string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}

func users(t *testing.T, user, password string) string {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must(t, err)
	return "basic_auth_users: {" + user + ": '" + string(hash) + "'}\n"
}

func TestEachListenerServesItsOwn(t *testing.T) {
	url, stored := newStorage(t, nil)
	g := start(t, testConfig(t, url))

	g.expectWrite("up", 204, "Authorization", "Bearer mine")
	expectStored(t, stored, "up[Bearer mine]")
	for _, address := range []string{g.Write, g.Web} {
		g.expectGet(address+"/-/healthy", 200)
		g.expectGet(address+"/-/ready", 200)
		g.expectGet(address+"/debug/pprof/heap", 404)
		if status, _ := g.do(http.MethodPost, address+"/-/ready", []byte{0}); status != 405 {
			t.Errorf("a write to the health path gives %d", status)
		}
		if !strings.Contains(g.log.String(), address) {
			t.Errorf("the log lacks %s", address)
		}
	}
	if status, _ := g.do(http.MethodPost, g.Web+"/api/v1/write", []byte{0}); status/100 != 4 {
		t.Errorf("a write to the web listener gives %d", status)
	}
	g.expectGet(g.Write+"/metrics", 404)
	g.expectGet(g.Write+"/api/v1/report", 404)
	g.expectGet(g.Web+"/api/v1/report", 200)
	metrics := g.expectGet(g.Web+"/metrics", 200)
	for _, want := range []string{`cardguard_write_requests_total{code="204"} 1`, `cardguard_upstream_requests_total{code="204"} 2`, "cardguard_upstream_request_duration_seconds_count 2"} {
		if !strings.Contains(metrics, want) {
			t.Errorf("/metrics lacks %s", want)
		}
	}
}

func TestProfilesShowNoFlagsAndNothingToATenant(t *testing.T) {
	c := testConfig(t, "")
	c.Storage, c.EnablePprof = upstream.Discard, true
	g := start(t, c)
	g.expectGet(g.Web+"/debug/pprof/heap", 200)
	g.expectGet(g.Web+"/debug/pprof/cmdline", 404)
	g.expectGet(g.Web+"/debug/pprof/heap", 404, "X-Scope-OrgID", "a")
	g.expectGet(g.Write+"/debug/pprof/heap", 404)
}

func TestTLSAndPasswordsOnBothListeners(t *testing.T) {
	url, stored := newStorage(t, nil)
	dir := t.TempDir()
	trust := newCertificate(t, dir)
	const tlsSettings = "tls_server_config: {cert_file: cert.pem, key_file: key.pem}\n"
	c := testConfig(t, url)
	c.Write.ConfigFile = writeFile(t, filepath.Join(dir, "write.yaml"), tlsSettings+users(t, "sender", "hunter2"))
	c.Web.ConfigFile = writeFile(t, filepath.Join(dir, "web.yaml"), tlsSettings+users(t, "reader", "hunter3"))
	g := start(t, c)
	sender, reader := basicAuth("sender", "hunter2"), basicAuth("reader", "hunter3")

	if status, _ := g.write("in_the_clear", sender...); status/100 == 2 {
		t.Error("a write without TLS was accepted")
	}
	g.scheme, g.client.Transport = "https://", &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true}
	g.expectWrite("anonymous", 401)
	g.expectWrite("by_a_reader", 401, reader...)
	g.expectWrite("up", 204, sender...)
	expectStored(t, stored, "up[]")

	g.expectGet(g.Web+"/metrics", 401)
	g.expectGet(g.Web+"/api/v1/report", 401, sender...)
	g.expectGet(g.Web+"/-/ready/../../metrics", 401)
	g.expectGet(g.Web+"/api/v1/report", 200, reader...)
	g.expectGet(g.Web+"/-/ready", 200)
	g.expectGet(g.Write+"/-/ready", 200)
}

func TestAPasswordAddedWhileRunningIsNotPassedOn(t *testing.T) {
	url, stored := newStorage(t, nil)
	c := testConfig(t, url)
	c.Write.ConfigFile = writeFile(t, filepath.Join(t.TempDir(), "write.yaml"), "# no users\n")
	g := start(t, c)

	g.expectWrite("before", 204, "Authorization", "Bearer mine")
	writeFile(t, c.Write.ConfigFile, users(t, "sender", "hunter2"))
	g.expectWrite("during", 204, basicAuth("sender", "hunter2")...)
	writeFile(t, c.Write.ConfigFile, "# no users\n")
	g.expectWrite("after", 204, basicAuth("sender", "hunter2")...)
	expectStored(t, stored, "before[Bearer mine] during[] after[]")
}

func TestNoSecretInLogsAnswersPagesOrState(t *testing.T) {
	url, _ := newStorage(t, func(r *http.Request, _ int) int {
		if r.Header.Get("X-Scope-OrgID") == "unknown" {
			return http.StatusUnauthorized
		}
		return http.StatusNoContent
	})
	c := testConfig(t, strings.Replace(url, "//", "//guard:hunter2-url@", 1)+"/hunter2-path?token=hunter2-query")
	c.Write.ConfigFile = writeFile(t, filepath.Join(t.TempDir(), "write.yaml"), users(t, "sender", "hunter2-sender"))
	g := start(t, c)
	sender := append(basicAuth("sender", "hunter2-sender"), "X-Api-Key", "hunter2-key")

	var shown strings.Builder
	note := func(want int, header ...string) {
		t.Helper()
		status, text := g.write("up", header...)
		if status != want {
			t.Errorf("got %d %q, want %d", status, text, want)
		}
		shown.WriteString(text)
	}
	note(204, sender...)
	note(503, append(sender, "X-Scope-OrgID", "unknown")...)
	note(401, basicAuth("sender", "hunter2-wrong")...)
	writeFile(t, c.Write.ConfigFile, "basic_auth_users: hunter2\n")
	note(500, sender...)
	for _, path := range []string{"/", "/metrics", "/api/v1/report", "/api/v1/tenants"} {
		shown.WriteString(g.expectGet(g.Web+path, 200))
	}
	g.stop()

	shown.WriteString(g.log.String())
	must(t, filepath.WalkDir(c.StoragePath, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		shown.Write(content)
		return err
	}))
	for line := range strings.Lines(shown.String()) {
		if strings.Contains(line, "hunter") || strings.Contains(line, strings.TrimPrefix(sender[1], "Basic ")) {
			t.Errorf("a secret shows in %q", line)
		}
	}
}

func TestAnUnauthorisedSenderTakesNoPlaceInABudget(t *testing.T) {
	url, stored := newStorage(t, func(r *http.Request, _ int) int {
		if r.Header.Get("Authorization") != "good" {
			return http.StatusUnauthorized
		}
		return http.StatusNoContent
	})
	c := testConfig(t, url)
	c.RulesFiles = []string{writeFile(t, filepath.Join(t.TempDir(), "rules.yaml"), limits("two"))}
	g := start(t, c)

	g.expectWrite("x", 401)
	g.expectWrite("a", 204, "Authorization", "good")
	g.expectWrite("y", 401, "Authorization", "bad")
	g.expectWrite("b", 204, "Authorization", "good")
	g.expectWrite("c", 204, "Authorization", "good")
	expectStored(t, stored, "a[good] b[good]")
}

func TestThreeWaysToReload(t *testing.T) {
	url, stored := newStorage(t, nil)
	path := filepath.Join(t.TempDir(), "rules.yaml")
	drop := func(metric string) { writeFile(t, path, "rewrites: [{name: r, match: "+metric+", drop: true}]") }
	drop("a")
	hangups := make(chan os.Signal)
	c := testConfig(t, url)
	c.RulesFiles, c.Reload, c.Window = []string{path}, hangups, 5*time.Second
	g := start(t, c)
	reloaded := func(times int) {
		eventually(t, "a reload", func() bool { return strings.Count(g.log.String(), "Reloaded the rules") == times })
	}
	g.expectWrite("a", 204)

	drop("b")
	reloaded(1)
	g.expectWrite("b", 204)

	hangups <- syscall.SIGHUP
	reloaded(2)

	writeFile(t, path, "rewrites:\n  - nam: r")
	if status, text := g.do(http.MethodPost, g.Web+"/-/reload", nil); status != 500 || !strings.Contains(text, "rules.yaml:2: ") {
		t.Errorf("reloading a mistake gives %d %q", status, text)
	}
	if !strings.Contains(g.expectGet(g.Web+"/metrics", 200), "\ncardguard_config_last_reload_successful 0") {
		t.Error("the failed reload is not in /metrics")
	}
	g.expectWrite("b", 204)

	drop("c")
	if status, text := g.do(http.MethodPost, g.Web+"/-/reload", nil); status != 200 {
		t.Errorf("reloading gives %d %q", status, text)
	}
	g.expectWrite("c", 204)
	g.expectWrite("a", 204)
	expectStored(t, stored, "a[]")
}

func TestAStopFailsReadinessDrainsAndSaves(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	url, stored := newStorage(t, func(r *http.Request, series int) int {
		if r.Header.Get("Slow") != "" && series > 0 {
			close(arrived)
			<-release
		}
		return http.StatusNoContent
	})
	c := testConfig(t, url)
	c.RulesFiles = []string{writeFile(t, filepath.Join(t.TempDir(), "rules.yaml"), limits("two"))}
	g := start(t, c)
	g.expectWrite("a", 204)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		g.expectWrite("b", 204, "Slow", "yes")
	}()
	<-arrived

	g.signal()
	eventually(t, "readiness fails", func() bool {
		status, _ := g.do(http.MethodGet, g.Web+"/-/ready", nil)
		return status == 503
	})
	g.expectGet(g.Write+"/-/ready", 503)
	g.expectGet(g.Write+"/-/healthy", 200)
	g.expectWrite("late", 503)
	close(release)
	<-answered
	g.stop()

	g = start(t, c)
	g.expectWrite("c", 204)
	g.expectWrite("b", 204)
	expectStored(t, stored, "a[] b[] b[]")
}

func TestMoreStalledConnectionsThanTheLimit(t *testing.T) {
	url, _ := newStorage(t, nil)
	g := start(t, testConfig(t, url))
	for i := range 2 * shareTraffic(memory.MinLimit).connections {
		conn, err := net.Dial("tcp", g.Write)
		must(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte([]string{"", "POST /api/v1/write HTTP/1.1\r\n", "POST /api/v1/write HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n"}[i%3]))
		must(t, err)
	}
	g.expectWrite("up", 204)
	g.expectGet(g.Write+"/-/ready", 200)
	if n := strings.Count(g.log.String(), "Too many connections"); n != 1 {
		t.Errorf("the log mentions the limit %d times", n)
	}
}

func TestTooManyHeaders(t *testing.T) {
	url, _ := newStorage(t, nil)
	g := start(t, testConfig(t, url))
	var header []string
	for i := range maxHeaderLines {
		header = append(header, "H"+strconv.Itoa(i), "")
	}
	g.expectWrite("up", 204, header[:maxHeaderLines]...)
	g.expectWrite("up", 431, header...)
	g.expectGet(g.Web+"/-/ready", 431, header...)
}

func TestABodyOnAReusedConnectionIsNotTakenForHeaders(t *testing.T) {
	url, _ := newStorage(t, nil)
	g := start(t, testConfig(t, url))
	g.expectWrite("up", 204)
	if status, text := g.do(http.MethodPost, g.Write+"/api/v1/write", make([]byte, 2<<20)); status != 400 || !strings.Contains(text, "snappy") {
		t.Errorf("got %d %q", status, text)
	}
}

func TestMistakesStopTheStart(t *testing.T) {
	url, _ := newStorage(t, nil)
	first := testConfig(t, url)
	g := start(t, first)
	file := func(content string) string { return writeFile(t, filepath.Join(t.TempDir(), "f.yaml"), content) }

	for want, mistake := range map[string]func(*Config){
		"give --upstream.url":                 func(c *Config) { c.UpstreamURL = "" },
		"not both":                            func(c *Config) { c.Storage = upstream.Discard },
		"--window is 1s":                      func(c *Config) { c.Window = time.Second },
		"at least 128MiB":                     func(c *Config) { c.MemoryLimit = 1 << 20 },
		"--tenant.header: \"a,b\"":            func(c *Config) { c.TenantHeaders = []string{"a,b"} },
		"holds a secret":                      func(c *Config) { c.TenantHeaders = []string{"authorization"} },
		"--ha.cluster-label: \"__replica__\"": func(c *Config) { c.ClusterLabel = "__replica__" },
		"--ha.replica-label: \"__name__\"":    func(c *Config) { c.ReplicaLabels = []string{"__name__"} },
		"--alertmanager.url":                  func(c *Config) { c.AlertmanagerURLs = []string{"a:hunter2@host"} },
		"f.yaml:2: ":                          func(c *Config) { c.RulesFiles = []string{file("limits:\n  - nam: a")} },
		"--write.listen-address: ":            func(c *Config) { c.Write.Address = g.Write },
		"--web.listen-address: ":              func(c *Config) { c.Web.Address = "9202" },
		"f.yaml:1: rate_limit answers 429":    func(c *Config) { c.Write.ConfigFile = file("rate_limit: {interval: 1s}") },
		"f.yaml:1: this value is of the":      func(c *Config) { c.Write.ConfigFile = file("basic_auth_users: hunter2") },
		"needs a bcrypt hash":                 func(c *Config) { c.Web.ConfigFile = file("basic_auth_users: {a: hunter2}") },
		"failed to read cert_file":            func(c *Config) { c.Web.ConfigFile = file("tls_server_config: {cert_file: a, key: hunter2}") },
		first.StoragePath:                     func(c *Config) { c.StoragePath = first.StoragePath },
	} {
		c := testConfig(t, url)
		mistake(&c)
		ctx, cancel := context.WithCancel(t.Context())
		c.OnReady = func(Addresses) { cancel() }
		if err := Run(ctx, c); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v, want %q", err, want)
		}
		cancel()
	}
}
