package sources

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// serve answers by path, or by path and page. An answer of three digits is a status.
func serve(t *testing.T, answers map[string]string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		answer, ok := answers[strings.TrimSpace(r.URL.Path+" "+query.Get("page")+query.Get("group_next_token"))]
		var status int
		_, notStatus := fmt.Sscanf(answer, "%3d", &status)
		switch {
		case r.Header.Get("Authorization") != "Bearer s3cret" || r.Header.Get("X-Scope-OrgID") != "shop":
			w.WriteHeader(http.StatusUnauthorized)
		case query.Has("group_next_token") && !query.Has("group_limit"):
			w.WriteHeader(http.StatusBadRequest)
		case !ok:
			http.NotFound(w, r)
		case notStatus == nil:
			w.WriteHeader(status)
		default:
			fmt.Fprint(w, answer)
		}
	}))
	t.Cleanup(server.Close)
	inFolderWith(t, map[string]string{"conf/token": "s3cret", "conf/http.yaml": "authorization: {credentials_file: token}\nheaders: {X-Scope-OrgID: shop}"})
	return server.URL
}

func from(url string) Config { return Config{Sources: []string{url}, HTTPFile: "conf/http.yaml"} }

const grafanaAlert = `{"title": "Slow", "data": [{"datasourceUid": "p", "model": {"expr": "slow"}}, {"datasourceUid": "l", "model": {"expr": "{app=\"x\"}"}}]}`

func grafana() map[string]string {
	return map[string]string{
		"/g/api/search 1":                   `[{"uid": "a", "type": "dash-db"}]`,
		"/g/api/search 2":                   `[{"uid": "b", "type": "dash-db"}]`,
		"/g/api/search 3":                   `[]`,
		"/g/api/datasources":                `[{"uid": "l", "name": "Events", "type": "loki"}]`,
		"/g/api/dashboards/uid/a":           `{"dashboard": {"title": "A", "panels": [{"title": "P", "targets": [{"expr": "a"}]}, {"datasource": "Events", "targets": [{"expr": "{app=\"x\"}"}]}]}}`,
		"/g/api/dashboards/uid/b":           `{"dashboard": {"title": "B", "panels": [{"libraryPanel": {"uid": "one"}}, {"libraryPanel": {"uid": "two"}}]}}`,
		"/g/api/library-elements 1":         `{"result": {"elements": [{"uid": "one", "name": "One", "model": {"targets": [{"expr": "one"}]}}]}}`,
		"/g/api/library-elements/two":       `{"result": {"uid": "two", "name": "Two", "model": {"targets": [{"expr": "two"}]}}}`,
		"/g/api/ruler/grafana/api/v1/rules": `{"panels": [{"name": "group", "rules": [{"expr": "", "grafana_alert": ` + grafanaAlert + `}]}]}`,
	}
}

func TestGrafana(t *testing.T) {
	const want = `
alert "Slow": slow
library panel "One": one
library panel "Two": two
panel "P" of dashboard "A": a`
	answers := grafana()
	expect(t, from(serve(t, answers)+"/g/"), want)

	answers = grafana()
	answers["/g/api/ruler/grafana/api/v1/rules"], answers["/g/api/v1/provisioning/alert-rules"] = "403", "["+grafanaAlert+"]"
	expect(t, from(serve(t, answers)+"/g"), want)

	for path, answer := range map[string]string{
		"/g/api/search 2": "500", "/g/api/dashboards/uid/a": "404", "/g/api/dashboards/uid/b": "<html>",
		"/g/api/library-elements/two": "403", "/g/api/ruler/grafana/api/v1/rules": "403",
	} {
		answers = grafana()
		answers[path] = answer
		if _, err := from(serve(t, answers) + "/g").Read(t.Context()); err == nil || !strings.Contains(err.Error(), strings.Fields(path)[0]) {
			t.Errorf("%s answers %s, and the error is %v", path, answer, err)
		}
	}
}

func TestRulesAPI(t *testing.T) {
	url := serve(t, map[string]string{
		"/prometheus/api/v1/rules":      `{"status": "success", "data": {"groupNextToken": "more", "groups": [{"rules": [{"name": "A", "query": "a", "type": "alerting"}]}]}}`,
		"/prometheus/api/v1/rules more": `{"status": "success", "data": {"groupNextToken": "", "groups": [{"rules": [{"name": "b:sum", "query": "b", "type": "recording"}]}]}}`,
		"/partial/api/v1/rules":         `{"status": "success", "warnings": ["ruler-1 is down"], "data": {"groups": [{"rules": [{"name": "A", "query": "a", "type": "alerting"}]}]}}`,
		"/page/api/v1/rules":            `{"status": "success", "total_pages": 2, "data": {"groups": []}}`,
		"/empty/api/v1/rules":           `{"status": "success", "data": {"groups": []}}`,
		"/stuck/api/v1/rules":           `{"status": "success", "data": {"groupNextToken": "x"}}`,
		"/stuck/api/v1/rules x":         `{"status": "success", "data": {"groupNextToken": "x"}}`,
		"/login/api/search 1":           `<html>`,
	})
	for _, path := range []string{"", "/prometheus", "/prometheus/api/v1/rules"} {
		expect(t, from(url+path), "\nalert \"A\": a\nrecording rule \"b:sum\": b")
	}
	for path, want := range map[string]string{"/partial": "ruler-1 is down", "/empty": "no PromQL queries", "/stuck": "never end", "/page": "one page", "/login": "neither a Grafana nor"} {
		if _, err := from(url + path).Read(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", path, err, want)
		}
	}
	_, err := Config{Sources: []string{strings.Replace(url, "://", "://me:hunter2@", 1) + "?key=hunter2"}}.Read(t.Context())
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "--queries.config.file") {
		t.Errorf("without credentials: %v", err)
	}
}

func TestCredentialsDoNotFollowARedirectToAnotherServer(t *testing.T) {
	other := serve(t, grafana())
	moved := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other+"/g"+r.URL.RequestURI(), http.StatusFound)
	}))
	defer moved.Close()
	if _, err := from(moved.URL).Read(t.Context()); err == nil || !strings.Contains(err.Error(), "302") {
		t.Errorf("got %v", err)
	}
}
