package web

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/net/html"

	"github.com/cardguard/cardguard/internal/report"
)

func parse(t *testing.T, r response) *html.Node {
	t.Helper()
	root, err := html.Parse(strings.NewReader(r.body))
	if err != nil || !strings.HasPrefix(r.header.Get("Content-Type"), "text/html") {
		t.Fatalf("not a page (%v): %d %s", err, r.status, r.body)
	}
	return root
}

func textOf(root *html.Node) string {
	var text strings.Builder
	for node := range root.Descendants() {
		if node.Type == html.TextNode {
			text.WriteString(node.Data)
		}
	}
	return text.String()
}

// shapeOf lists a page's elements and their attributes' names.
func shapeOf(root *html.Node) []string {
	var shape []string
	for node := range root.Descendants() {
		if node.Type == html.ElementNode {
			shape = append(shape, "<"+node.Data)
			for _, a := range node.Attr {
				shape = append(shape, a.Key)
			}
		}
	}
	return shape
}

func pagesAbout(word string) []string {
	word = url.QueryEscape(word)
	return []string{
		"/", "/finding?id=" + word, "/finding?id=old", "/metric?name=" + word, "/rules", "/explain?series=" + word,
		"/teams", "/team?team=" + word, "/history", "/history?team=" + word,
	}
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = `</title></pre></select>'"><img src=x onerror=alert(1)>{{.}}` + "\x1b[2J\x00\u009b\u202e\xff"
	const shown = `<img src=x onerror=alert(1)>{{.}}\x1b[2J\x00\u009b\u202e\xff`
	attacked := handlerOf(tenantOf(hostile, hostile, 9000), tenantOf(hostile+"2", hostile, 5000))
	harmless := handlerOf(tenantOf("a", "wörd", 9000), tenantOf("b", "wörd", 5000))
	for i, target := range pagesAbout(hostile) {
		r := get(attacked, target)
		root := parse(t, r)
		text := textOf(root)
		if r.status != http.StatusOK || !strings.Contains(text, shown) {
			t.Errorf("%s: status %d, and the value is not spelled out in:\n%s", target, r.status, text)
		}
		if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' }) {
			t.Errorf("%s holds an unseen character: %q", target, text)
		}
		if !slices.Equal(shapeOf(root), shapeOf(parse(t, get(harmless, pagesAbout("wörd")[i])))) {
			t.Errorf("%s: the value changed the page's elements", target)
		}
		if !strings.HasPrefix(r.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s has no content policy", target)
		}
	}
}

func TestEveryLinkWorksBehindAPrefixAndKeepsTheTenant(t *testing.T) {
	const prefix, tenant = "/ops/guard", "a&b =/?#é"
	other := tenantOf("largest", "other", 9000)
	other.report.Findings = nil
	h := http.StripPrefix(prefix, handlerOf(other, tenantOf(tenant, "my metric/+&", 5000)))

	queue := []*url.URL{{Path: prefix + "/", RawQuery: url.Values{"tenant": {tenant}}.Encode()}}
	visited := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if visited[at.String()] {
			continue
		}
		visited[at.String()] = true
		r := get(h, at.String())
		// The fake knows the labels of one metric only.
		if r.status != http.StatusOK && at.Query().Get("name") != "up" {
			t.Fatalf("%s: status %d", at, r.status)
		}
		if strings.Contains(at.Path, "/static/") {
			continue
		}
		if at.Query().Get("tenant") != tenant {
			t.Errorf("%s lost the tenant", at)
		}
		if strings.HasSuffix(at.Path, ".csv") {
			continue
		}
		for node := range parse(t, r).Descendants() {
			for _, a := range node.Attr {
				if a.Key == "href" || a.Key == "src" {
					next, err := at.Parse(a.Val)
					if err != nil || next.Host != "" {
						t.Fatalf("%s links to %q", at, a.Val)
					}
					queue = append(queue, next)
				}
			}
		}
	}
	paths := map[string]bool{}
	for address := range visited {
		path, _, _ := strings.Cut(strings.TrimPrefix(address, prefix), "?")
		paths[path] = true
	}
	for _, want := range []string{"/", "/finding", "/metric", "/rules", "/explain", "/teams", "/team", "/history", "/api/v1/teams.csv", "/static/page.js"} {
		if !paths[want] {
			t.Errorf("no link leads to %s", want)
		}
	}
}

func TestPagesSaySomethingUseful(t *testing.T) {
	exploding := tenantOf("", "requests_total", 52000)
	unfixed := tenantOf("", "requests_total", 52000)
	unfixed.report.Rules[0].Name = "requests"
	quiet := tenantOf("", "requests_total", 1010)
	quiet.report.Findings, quiet.report.Rules = nil, nil
	learning := quiet
	learning.report.LearningUntil = time.Date(2027, 1, 2, 10, 20, 0, 0, time.UTC)
	broken := New(Options{Source: &fakeSource{status: report.RulesStatus{Error: "rules.yaml:3: unknown key"}}})

	for _, c := range []struct {
		h      http.Handler
		target string
		status int
		says   string
	}{
		{handlerOf(), "/", 200, "Waiting for the first series"},
		{handlerOf(), "/rules", 200, "the guard only observes"},
		{handlerOf(), "/finding?id=gone", 404, "older than --history.retention"},
		{handlerOf(), "/metric?name=typo", 404, "No series of typo"},
		{handlerOf(), "/explain?series=a=~b", 400, "not one series"},
		{broken, "/", 200, "The last reload failed"},
		{broken, "/rules", 200, "rules.yaml:3: unknown key"},
		{handlerOf(learning), "/", 200, "Learning what is normal until 10:20:00 UTC"},
		{handlerOf(quiet), "/", 200, "No explosion"},
		{handlerOf(quiet), "/", 200, "Saved by rules0%"},
		{handlerOf(quiet), "/?tenant=typo", 200, "No series from the tenant typo"},
		{handlerOf(quiet), "/?search=zzz", 200, "No metric's name contains zzz"},
		{handlerOf(quiet, tenantOf("small", "m", 1001)), "/", 200, "Explosions in other tenants: small"},
		{handlerOf(exploding), "/", 200, "900 → 52,000 series"},
		{handlerOf(exploding), "/", 200, "1,000 of 1,000 full"},
		{handlerOf(exploding), "/finding?id=requests_total", 200, "save 51,050 series (98%)"},
		{handlerOf(exploding), "/finding?id=requests_total", 200, "Its rule is loaded, and saves 51,000 series"},
		{watching(unfixed), "/finding?id=requests_total", 200, "Save it as a file of its own"},
		{handlerOf(unfixed), "/finding?id=requests_total", 200, "restart the guard with --rules.file"},
		{handlerOf(exploding), "/metric?name=requests_total", 200, "99% · 12 series left"},
		{handlerOf(exploding), "/explain?series=up", 200, "It would be dropped"},
	} {
		r := get(c.h, c.target)
		if text := textOf(parse(t, r)); r.status != c.status || !strings.Contains(text, c.says) {
			t.Errorf("%s: want %d and %q, got %d:\n%s", c.target, c.status, c.says, r.status, text)
		}
	}
}

func TestAdviceFitsWhatIsLoaded(t *testing.T) {
	typo, trial, held, bare := tenantOf("", "m", 9000), tenantOf("", "m", 9000), tenantOf("", "m", 9000), tenantOf("", "m", 9000)
	typo.report.Rules[0].SeriesSaved = 0
	trial.report.Rules[0].DryRun, trial.report.Rules[0].Budgets[0].Refused = true, 890
	held.report.Rules[0].Name = "cap"
	held.report.Findings[0].State, held.report.Findings[0].HeldBy, held.report.Findings[0].ForwardedNow = report.Contained, []string{"cap"}, 1000
	bare.report.Rules, bare.report.Sections = nil, []string{"merges", "autopilot"}
	for _, c := range []struct {
		tenant       fakeTenant
		target, says string
	}{
		{typo, "/", "It is not held"},
		{typo, "/finding?id=m", "It is not held"},
		{trial, "/finding?id=m", "loaded as a dry run"},
		{trial, "/rules", "would refuse 890"},
		{held, "/", "Held by cap. The storage gets 1,000 of its 9,000 series."},
		{held, "/finding?id=m", "Save it as a file of its own"},
		{bare, "/rules", "Autopilot is on"},
		{bare, "/rules", "No rewrite or limit yet"},
		{bare, "/finding?id=old", "77,000"},
	} {
		if text := textOf(parse(t, get(watching(c.tenant), c.target))); !strings.Contains(text, c.says) {
			t.Errorf("%s lacks %q:\n%s", c.target, c.says, text)
		}
	}
}

func TestRulesPageBeforeTheFirstSeries(t *testing.T) {
	h := New(Options{Source: &fakeSource{status: report.RulesStatus{Files: []string{"rules.yaml"}}}})
	if text := textOf(parse(t, get(h, "/rules"))); !strings.Contains(text, "The files are loaded") || strings.Contains(text, "No rule") {
		t.Errorf("the page says:\n%s", text)
	}
}
