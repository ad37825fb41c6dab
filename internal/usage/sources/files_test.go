package sources

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cardguard/cardguard/internal/usage"
)

func inFolderWith(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// listed gives a line for each query, in order of the lines.
func listed(queries []usage.Query) string {
	var lines []string
	for _, q := range queries {
		line := q.Name + ": " + strings.Join(strings.Fields(q.Expr), " ") + q.Missing
		for key, names := range map[string][]string{"shown": q.Shown, "numbers": q.Numbers, "filters": q.Filters} {
			if len(names) > 0 {
				line += fmt.Sprintf(" %s%v", key, names)
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func expect(t *testing.T, c Config, want string) {
	t.Helper()
	queries, err := c.Read(t.Context())
	if got := listed(queries); err != nil || got != strings.TrimSpace(want) {
		t.Errorf("%v: %v\n%s\nwant%s", c.Sources, err, got, want)
	}
}

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

const smallDashboard = `{"title": "D", "panels": [{"title": "P", "targets": [{"expr": "x"}]}]}`

var samples = map[string]struct{ content, want string }{
	"old.json": {`{
	"__inputs": [{"name": "DS_LOGS", "pluginId": "loki"}, {"name": "DS_MAIN", "pluginId": "prometheus"}],
	"title": "Old",
	"annotations": {"list": [{"name": "Deploys", "datasource": "${DS_MAIN}", "expr": "changes(v[1m])", "tagKeys": "app, env"}]},
	"templating": {"list": [
		{"name": "job", "type": "query", "query": "label_values(up, job)"},
		{"name": "host", "type": "query", "datasource": "Influx", "query": "SHOW TAG VALUES WITH KEY = host"},
		{"name": "recorded", "type": "constant", "query": "job:errors:5m"},
		{"name": "n", "type": "custom", "query": "few : 5,many : 50"}]},
	"rows": [{"title": "Row", "panels": [
		{"title": "A", "datasource": "${DS_MAIN}", "targets": [{"expr": "a > $n * $recorded"}, {"expr": "hidden", "hide": true, "legendFormat": "{{ pod }}"}]},
		{"title": "Logs", "datasource": "${DS_LOGS}", "targets": [{"expr": "{app=\"x\"}"}]},
		{"title": "By name", "datasource": "Loki", "targets": [{"expr": "{app=\"y\"}"}]}]}]}`, `
annotation "Deploys" of dashboard "Old": changes(v[1m]) shown[app env]
panel "A" of dashboard "Old": a > $n * $recorded numbers[n]
panel "A" of dashboard "Old": hidden shown[pod]
variable "job" of dashboard "Old": label_values(up, job)`},

	"exported.json": {`{"meta": {}, "dashboard": {"title": "New",
	"__elements": {"u1": {"uid": "u1", "name": "Shared", "model": {"libraryPanel": {"uid": "u1"}, "targets": [{"expr": "shared"}]}}},
	"templating": {"list": [
		{"name": "logs", "type": "datasource", "query": "loki"},
		{"name": "app", "type": "query", "datasource": {"uid": "$logs"}, "query": "label_values(app)"},
		{"name": "pod", "type": "query", "datasource": {"type": "prometheus"}, "query": {"query": "label_values(b, pod)"}}]},
	"panels": [
		{"libraryPanel": {"uid": "u1", "name": "Shared"}},
		{"libraryPanel": {"uid": "u2", "name": "Elsewhere"}},
		{"type": "row", "collapsed": true, "datasource": {"type": "loki"}, "panels": [
			{"title": "Nested", "targets": [{"expr": "nested"}], "fieldConfig": {"defaults": {"links": [{"url": "/d/x?p=${__field.labels.node}"}]}}}]},
		{"title": "Mixed", "datasource": {"type": "datasource", "uid": "-- Mixed --"}, "targets": [
			{"datasource": {"type": "loki"}, "expr": "{app=\"x\"}"},
			{"datasource": {"type": "victoriametrics-metrics-datasource"}, "expr": "vm"},
			{"datasource": {"type": "mysql"}, "rawSql": "select 1"}]},
		{"title": "Moved", "datasource": {"type": "prometheus"}, "targets": [{"datasource": {"type": "loki"}, "expr": "moved"}]}]}}`, `
panel "Elsewhere" of dashboard "New": its library panel "u2" is in none of the sources
panel "Mixed" of dashboard "New": vm
panel "Moved" of dashboard "New": moved
panel "Nested" of dashboard "New": nested shown[node]
panel "Shared" of dashboard "New": shared
variable "pod" of dashboard "New": label_values(b, pod)`},

	"v2.yaml": {`
apiVersion: dashboard.grafana.app/v2beta1
kind: Dashboard
spec:
  title: V2
  layout: {}
  variables:
    - {kind: QueryVariable, spec: {name: pod, query: {kind: DataQuery, group: prometheus, spec: {query: "label_values(b, pod)"}}}}
    - {kind: AdhocVariable, spec: {name: f, filters: [{key: zone}]}}
  elements:
    panel-1:
      kind: Panel
      spec:
        title: A
        vizConfig: {}
        data:
          kind: QueryGroup
          spec:
            queries:
              - {kind: PanelQuery, spec: {query: {kind: DataQuery, group: prometheus, spec: {expr: a}}}}
              - {kind: PanelQuery, spec: {query: {kind: loki, spec: {expr: '{app="x"}'}}}}`, `
panel "A" of dashboard "V2": a filters[zone]
variable "pod" of dashboard "V2": label_values(b, pod) filters[zone]`},

	"manifests.yml": {`
kind: List
items:
  - kind: ConfigMap
    data:
      d.json: '` + smallDashboard + `'
      grafana.ini: "[server]\nroot_url = http://grafana"
      rules: "groups: [{rules: [{record: inner, expr: y}]}]"
    binaryData:
      e.json.gz: ` + base64.StdEncoding.EncodeToString([]byte(zipped(strings.Replace(smallDashboard, "D", "E", 1)))) + `
---
kind: PrometheusRule
spec:
  groups:
    - rules:
        - alert: Down
          expr: |
            up
              == 0
          annotations:
            text: '{{ $value | printf "%.2f" }} {{ with printf "load{i=%q}" $labels.i | query }}{{ end }} {{ query "free" | first }}'
        - {record: one, expr: 1}
    - {type: graphite, rules: [{alert: G, expr: "sumSeries(a.*)"}]}
---
groups:
  - rules:
      - title: In Grafana
        data:
          - {datasourceUid: p, model: {expr: g}}
          - {datasourceUid: l, model: {expr: '{app="x"}', datasource: {type: loki}}}
          - {datasourceUid: __expr__, model: {expression: A}}`, `
a template of alert "Down": free
a template of alert "Down": load{i="${value}"}
alert "Down": up == 0
alert "In Grafana": g
panel "P" of dashboard "D": x
panel "P" of dashboard "E": x
recording rule "inner": y`},

	"query.log": {`{"httpRequest": {"path": "/api/v1/query"}, "params": {"query": "a", "step": 0}}
{"params": {"query": "a"}}

{"params": {"query": "b"}, "ruleGroup": {"name": "g"}}
{"params": {"que`, `
a query in the log: a
a query in the log: b`},

	"list": {`{"a.b", c="d"}
# A comment.
sum(rate(broken[5m])

sum(
  rate(x[5m])
)
by (pod)
a /
  b
c`, `
line 1 of list: {"a.b", c="d"}
line 11 of list: c
line 3 of list: sum(rate(broken[5m])
line 5 of list: sum( rate(x[5m]) ) by (pod)
line 9 of list: a / b`},

	"commented.promql": {`sum(a{b="("}) # :)

# For each pod.
by (pod)
c / # per
  d
e`, `
line 1 of commented.promql: sum(a{b="("}) # :) # For each pod. by (pod)
line 5 of commented.promql: c / # per d
line 7 of commented.promql: e`},

	"quoted.txt": {`"sum(a{b=\"c\"})\n \u003e 1"
'label_values(d, e)'`, `
line 1 of quoted.txt: sum(a{b="c"}) > 1
line 2 of quoted.txt: label_values(d, e)`},

	"list.yaml": {"- a\n- sum(b)", "\nquery 1: a\nquery 2: sum(b)"},
}

func TestEveryKindOfFileHoweverItIsSaved(t *testing.T) {
	for name, sample := range samples {
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample.content)
		for _, content := range []string{sample.content, "\ufeff" + strings.ReplaceAll(sample.content, "\n", "\r\n"), wide} {
			inFolderWith(t, map[string]string{"in/" + name: content})
			for _, source := range []string{"in/" + name, "in", "i*/*"} {
				expect(t, Config{Sources: []string{source}}, sample.want)
			}
		}
	}
}

func TestAFolderAsPeopleKeepIt(t *testing.T) {
	inFolderWith(t, map[string]string{
		"q/team/D.JSON": `{"title": "D", "panels": [{"libraryPanel": {"uid": "u"}}, {"title": "Scratch", "targets": [{"expr": "$m"}]}]}`,
		"q/z.json":      `{"result": {"uid": "u", "name": "L", "model": {"targets": [{"expr": "l"}]}}}`,
		"q/README.md":   "up\n", "q/LICENSE": "Permission is granted, free\nof charge, to any person", "q/logo.png": "\x89PNG\x00",
		"q/kustomization.yaml": "resources: [a.yaml]", "q/..data/D.json": smallDashboard,
	})
	if err := os.Symlink("..", "q/team/loop"); err != nil {
		t.Fatal(err)
	}
	expect(t, Config{Sources: []string{"q"}, Exclude: regexp.MustCompile(`"Scratch"`)}, `library panel "L": l`)
}

func TestASourceThatFailsOrIsEmptyIsAnError(t *testing.T) {
	inFolderWith(t, map[string]string{
		"good.json": smallDashboard, "comments.txt": "# none\n", "logs.json": `{"panels": [{"datasource": {"type": "loki"}, "targets": [{"expr": "x"}]}]}`,
		"cut/a.json": smallDashboard, "cut/b.json": smallDashboard[:30], "blank/a.json": smallDashboard, "blank/b.yaml": "", "other/.keep": "",
		"bad.yaml": "groups:\n\t- a", "inner.yaml": `{kind: ConfigMap, metadata: {name: m}, data: {d.json: "{"}}`, "binary": "\x00\x01",
		"deep.json": strings.Repeat("[", 100_000),
	})
	for source, want := range map[string]string{
		"missing.json": "no such file", "none/*.json": "no file matches", "**/*.json": "name the folder", "comments.txt": "no PromQL queries", "logs.json": "no PromQL queries",
		"other": "no PromQL queries", "cut": "b.json: not valid JSON", "blank": "b.yaml: the file is empty", "bad.yaml": "line 2",
		"inner.yaml": `d.json in the ConfigMap "m"`, "binary": "not a text file", "deep.json": "depth",
	} {
		if _, err := (Config{Sources: []string{"good.json", source}}).Read(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", source, err, want)
		}
	}
}

func FuzzReadText(f *testing.F) {
	for name, sample := range samples {
		f.Add(filepath.Ext(name), sample.content)
	}
	f.Fuzz(func(t *testing.T, name, content string) {
		c := newCollector()
		_ = c.readText(strings.NewReader(content), name, true, 0)
		for _, q := range c.queries {
			if q.Name == "" || q.Expr+q.Missing == "" {
				t.Errorf("%+v", q)
			}
		}
	})
}
