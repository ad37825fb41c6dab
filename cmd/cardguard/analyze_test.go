package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/report"
)

const scrapeBody = `# TYPE requests_total counter
requests_total{path="/a"} 1
requests_total{path="/b"} 1
requests_total{path="` + "\x1b[2J\u009b" + `"} 1
temperature 20
`

func TestAnalyzeGivesOneResultHoweverTheBodyComes(t *testing.T) {
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, scrapeBody, "# EOF\n") }))
	defer target.Close()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(scrapeBody)
	if err != nil {
		t.Fatal(err)
	}
	inFolderWith(t, map[string]string{
		"plain":   scrapeBody,
		"windows": "\ufeff" + strings.TrimSpace(strings.ReplaceAll(scrapeBody, "\n", "\r\n\r\n")),
		"utf16":   utf16,
	})
	const want = `4 series offered, 4 forwarded

METRIC          OFFERED  SHARE  FORWARDED  LABELS WITH MOST VALUES
requests_total        3  75.0%          3  path (3)
temperature           1  25.0%          1
`
	for _, source := range []string{"plain", "windows", "utf16", "-", target.URL} {
		if o := runInProcess(t, scrapeBody, "analyze", source); o != (outcome{stdout: want}) {
			t.Errorf("%s: %+v", source, o)
		}
	}
	runInProcess(t, "", "analyze", "plain", "--metric=requests_total").expect(t, 0, `"\x1b[2J\u009b" (1)`)
}

func TestAnalyzeAppliesRules(t *testing.T) {
	inFolderWith(t, map[string]string{
		"rules.yaml": `limits: [{name: cap, match: '{job="api"}', by: [__name__], max_series: 2, tenants: [a]}]`,
	})
	args := []string{"analyze", "-", "--rules.file=rules.yaml", "--tenant=a"}
	runInProcess(t, scrapeBody, args...).expect(t, 0, `"cap" matched nothing`)

	args = append(args, "--label=job=api")
	runInProcess(t, scrapeBody, args...).expect(t, 1, "2 of 2 requests_total", `the limit "cap" is exceeded`)
	o := runInProcess(t, scrapeBody, append(args, "--output=json")...)
	var answer fetch.Envelope[report.Report]
	if err := json.Unmarshal([]byte(o.stdout), &answer); err != nil {
		t.Fatal(err)
	}
	if r := answer.Data; o.code != 1 || answer.Status != "success" || r.Tenant != "a" || r.ForwardedSeries != 3 || strings.Contains(o.stdout, "null") {
		t.Errorf("exit code %d with %s", o.code, o.stdout)
	}
}

func TestAnalyzeComparesWithABaseline(t *testing.T) {
	inFolderWith(t, map[string]string{"before.txt": scrapeBody})
	if err := os.WriteFile("before.json", []byte(runInProcess(t, "", "analyze", "before.txt", "-o", "json").stdout), 0o644); err != nil {
		t.Fatal(err)
	}
	grown := scrapeBody + `requests_total{path="/c"} 1`
	for _, baseline := range []string{"--baseline=before.txt", "--baseline=before.json"} {
		runInProcess(t, scrapeBody, "analyze", "-", baseline).expect(t, 0, "+0.0%")
		runInProcess(t, grown, "analyze", "-", baseline).expect(t, 1, "from 4 to 5 (+25.0%)", "+33.3%")
		runInProcess(t, grown, "analyze", "-", baseline, "--max-growth=25%").expect(t, 0)
	}
}

func TestAnalyzeExitsWith2OnBadInput(t *testing.T) {
	target := httptest.NewServer(http.NotFoundHandler())
	defer target.Close()
	inFolderWith(t, map[string]string{"good": scrapeBody, "empty": "", "comments": "# EOF\n", "cut": scrapeBody + "a{b=", "cr": "# A\ra 1\r", "bad.yaml": "limit:"})
	for args, want := range map[string]string{
		"":                           "name a file",
		"missing":                    "no such file",
		".":                          "is a directory",
		"good empty":                 "empty: holds no series",
		"comments":                   "holds no series",
		"cr":                         "CR alone",
		"cut":                        "cut:6: expected a value",
		"good --max-size=10B":        "limit of 10 bytes; raise --max-size",
		"- --max-size=10B":           "limit of 10 bytes",
		"good --rules.file=bad.yaml": "bad.yaml:1: ",
		"good --rules.file=*.yml":    "no file matches",
		"good --label=job":           "--label: ",
		`good --label=job="api"`:     "without quotes",
		"good --baseline=empty":      "--baseline: empty",
		"good --baseline=":           "--baseline needs",
		"good --max-growth=5%":       "needs a --baseline",
		"good --rule.file=x":         "cardguard help analyze",
		"good --output=yaml":         "--output: ",
		"good --max-size=big":        "--max-size: ",
		"good -n ten":                "--limit: ",
		"good --limit=0":             "at least 1",

		"good --baseline=good --max-growth=5":                              "not a percentage",
		strings.Replace(target.URL, "//", "//me:secret@", 1) + "?t=secret": "404 Not Found",
		"http://me:secret%zz@" + target.Listener.Addr().String():           "not a URL",
	} {
		o := runInProcess(t, scrapeBody, append([]string{"analyze"}, strings.Fields(args)...)...)
		if o.expect(t, 2, want); o.stdout != "" || strings.Contains(o.stderr, "secret") {
			t.Errorf("%s: %+v", args, o)
		}
	}
}
