package harness

import (
	"net/http"
	"net/url"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

// survivedBug matches a panic that net/http caught, or a race in a binary built with -race.
var survivedBug = regexp.MustCompile(`(WARNING: DATA RACE|panic serving)(.*\n){1,60}`)

// GuardOptions says how to run a guard. Each may be left out.
type GuardOptions struct {
	// Upstream is a remote-write URL. Without one, the guard discards what it gets.
	Upstream string
	// Rules is the text of a rules file.
	Rules  string
	Window time.Duration
	Flags  []string
}

// Guard is a running cardguard. Its state is under its working folder.
type Guard struct {
	*Process
	WriteAddress, WebAddress string
	// WriteURL takes remote writes, and URL is the root of the web listener.
	WriteURL, URL string
	RulesFile     string
}

// StartGuard starts a guard, and waits until it is ready.
func StartGuard(t testing.TB, options GuardOptions) *Guard {
	t.Helper()
	g := &Guard{WriteAddress: FreeAddress(t), WebAddress: FreeAddress(t)}
	g.WriteURL, g.URL = "http://"+g.WriteAddress+"/api/v1/write", "http://"+g.WebAddress
	args := []string{"--write.listen-address=" + g.WriteAddress, "--web.listen-address=" + g.WebAddress}
	if options.Upstream == "" {
		args = append(args, "--upstream.none")
	} else {
		args = append(args, "--upstream.url="+options.Upstream)
	}
	if options.Rules != "" {
		g.RulesFile = WriteFile(t, "rules.yaml", options.Rules)
		args = append(args, "--rules.file="+g.RulesFile)
	}
	if options.Window != 0 {
		args = append(args, "--window="+options.Window.String())
	}
	g.Process = Run(t, Answers(g.URL+"/-/ready"), Binary(t), append(args, options.Flags...)...)
	t.Cleanup(func() {
		if trouble := survivedBug.FindString(g.Log()); trouble != "" {
			t.Errorf("the guard logged a bug:\n%s", trouble)
		}
	})
	return g
}

// WriteRules replaces the rules file in one step, as a deployment would.
func (g *Guard) WriteRules(rules string) {
	g.t.Helper()
	Check(g.t, os.Rename(WriteFile(g.t, "rules.yaml", rules), g.RulesFile))
}

// SetRules replaces the rules file, and returns once the new rules apply.
func (g *Guard) SetRules(rules string) {
	g.t.Helper()
	g.WriteRules(rules)
	_, err := fetch(http.MethodPost, g.URL+"/-/reload", nil, nil)
	Check(g.t, err)
}

// Report returns the report of the largest tenant.
func (g *Guard) Report() report.Report {
	g.t.Helper()
	return GetData[report.Report](g.t, g.URL+"/api/v1/report", nil)
}

// TenantReport returns the report of one tenant.
func (g *Guard) TenantReport(tenant string) report.Report {
	g.t.Helper()
	return GetData[report.Report](g.t, g.URL+"/api/v1/report?tenant="+url.QueryEscape(tenant), nil)
}

// MetricDetail returns the report of one metric of the largest tenant.
func (g *Guard) MetricDetail(name string) report.MetricDetail {
	g.t.Helper()
	return GetData[report.MetricDetail](g.t, g.URL+"/api/v1/report/metric?name="+url.QueryEscape(name), nil)
}

// Explain asks what becomes of a series of the largest tenant.
func (g *Guard) Explain(series string) report.Explanation {
	g.t.Helper()
	return GetData[report.Explanation](g.t, g.URL+"/api/v1/explain?series="+url.QueryEscape(series), nil)
}

// OwnMetric adds up the guard's own series with this name and these labels
// (name, value, name, value…). It is 0 if there are none.
func (g *Guard) OwnMetric(name string, labels ...string) float64 {
	g.t.Helper()
	return sumOfMetric(g.t, g.URL+"/metrics", name, labels)
}
