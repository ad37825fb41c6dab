package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
)

// hostileValue is two of the demo's label values, and hostileValues how they must read.
const hostileValue = "<img src=x onerror=alert(1)>\x1b[31mred\x1b[0m shoes\x1b]0;owned\a"

var hostileValues = []string{"<img src=x onerror=alert(1)>", `\x1b[31mred\x1b[0m shoes\x1b]0;owned\a`}

func TestDemoInABrowser(t *testing.T) {
	address, writeAddress := harness.FreeAddress(t), harness.FreeAddress(t)
	guard := &url.URL{Scheme: "http", Host: address}
	demo := harness.Run(t, harness.Answers(guard.String()+"/-/ready"), harness.Binary(t),
		"demo", "--write.listen-address="+writeAddress, "--web.listen-address="+address)
	proxy := httptest.NewServer(http.StripPrefix("/ops/guard", httputil.NewSingleHostReverseProxy(guard)))
	defer proxy.Close()
	stopExploding := explodeWithHostileValues(t, "http://"+writeAddress+"/api/v1/write")
	chromium := startChromium(t)
	var rule string

	// The prefix is typed without its last slash, as people do.
	for _, c := range []struct{ name, home string }{{"at the root", guard.String()}, {"behind a prefix", proxy.URL + "/ops/guard"}} {
		t.Run("from the overview to the rule "+c.name, func(t *testing.T) {
			page := tab{t, chromium}
			page.do(chromedp.Navigate(c.home))
			// At first there is no finding: the page has to refresh by itself.
			page.follow(".finding .button", "#rule")
			page.until(`document.querySelector("h1").textContent == "path is exploding in http_requests_total"`)
			page.until(`document.querySelector(".examples code") && document.querySelector(".plot polyline") && location.href.startsWith("` + c.home + `/finding?")`)
			page.until(`getComputedStyle(document.querySelector("header")).display == "flex"`)
			if rule = page.copyRule(); !strings.Contains(rule, "path") || !strings.Contains(rule, "404") {
				t.Fatalf("the clipboard holds %q", rule)
			}
			page.follow(".names a", "#labels")
			page.follow(`nav a[href^=rules]`, "#rules")
			page.until(`document.querySelector('[data-key="per-metric"] .budget') && document.querySelector(".dry")`)
		})
	}

	top := func(t *testing.T, args ...string) string {
		out, err := exec.Command(harness.Binary(t), append([]string{"top", "--url=" + proxy.URL + "/ops/guard"}, args...)...).Output()
		harness.Check(t, err)
		return string(out)
	}

	t.Run("a metric's values stay text", func(t *testing.T) {
		page := tab{t, chromium}
		page.do(chromedp.Navigate(guard.String()), chromedp.SendKeys("#search", "search_q"))
		page.until(`document.querySelectorAll("#largest tbody tr").length == 1 && location.search.includes("search=search_q")`)
		page.follow("#largest a", "#labels")
		page.expectHostileValuesAsText()
		expectHostileValuesAsText(t, top(t, "search_queries_total")+top(t)+demo.Log())
	})

	t.Run("a finding's values stay text", func(t *testing.T) {
		page := tab{t, chromium}
		page.do(chromedp.Navigate(guard.String()))
		page.until(`document.querySelector("#tenant [value=hostile]")`)
		page.do(chromedp.SendKeys("#tenant", "h"))
		page.until(`location.search == "?tenant=hostile"`)
		page.follow(".finding .button", "#rule")
		page.expectHostileValuesAsText()
		expectHostileValuesAsText(t, top(t, "--tenant=hostile"))

		rule := page.copyRule()
		out, err := exec.Command(harness.Binary(t), "check", harness.WriteFile(t, "fix.yaml", rule)).CombinedOutput()
		if err != nil || !strings.Contains(rule, "<img") {
			t.Errorf("the rule must hold the scope and be valid (%v, %s):\n%s", err, out, rule)
		}
	})
	stopExploding()

	t.Run("refreshing disturbs nothing", func(t *testing.T) {
		page := tab{t, chromium}
		page.do(chromedp.EmulateViewport(390, 500), chromedp.Navigate(guard.String()))
		page.until(`document.documentElement.scrollWidth <= 390`)
		page.text(`window.link = document.querySelector('#largest [data-key="node_cpu_seconds_total"] a'), link.focus(),
			document.getElementById("search").value = "half a thought", window.plot = document.querySelector(".plot").innerHTML, ""`)
		page.awaitRefreshes()
		page.until(`document.querySelector(".plot").innerHTML != plot`)
		page.until(`document.activeElement == link && scrollY > 0 && document.getElementById("search").value == "half a thought"`)

		page.text(`getSelection().selectAllChildren(document.querySelector(".tiles")), window.selected = getSelection().toString()`)
		page.awaitRefreshes()
		page.until(`getSelection().toString() == selected && document.getElementById("live").textContent == "Paused"`)
		page.do(chromedp.EmulateReset())
	})

	t.Run("where is my series", func(t *testing.T) {
		page := tab{t, chromium}
		page.do(chromedp.Navigate(guard.String() + "/explain"))
		page.do(chromedp.SendKeys("#series", `debug_cache_shard_entries{namespace="shop",job="api",instance="api-1:8080",shard="1"}`))
		page.follow(".ask button", "#verdict.dropped")
		page.until(`document.querySelector(".facts").innerText.includes("no-debug")`)
	})

	t.Run("the copied rule works", func(t *testing.T) {
		path := regexp.MustCompile(`save it as (.*)`).FindStringSubmatch(demo.Log())
		if path == nil || rule == "" {
			t.Fatal("there is no rule, or the demo has not said where to save it")
		}
		page := tab{t, chromium}
		page.do(chromedp.Navigate(guard.String()))
		page.follow(".finding .button", "#rule")
		harness.Check(t, os.WriteFile(path[1], []byte(rule), 0o600))
		page.until(`/loaded, and saves [0-9]+,[0-9]{3} series/.test(document.getElementById("loaded")?.innerText)`)
	})

	demo.Stop()
	tab{t, chromium}.until(`document.getElementById("offline").innerText.includes("doesn't answer")`)
	if left, _ := filepath.Glob(filepath.Join(demo.Dir(), "*")); len(left) > 0 {
		t.Errorf("the demo wrote %v", left)
	}
}

// explodeWithHostileValues adds a small tenant to the demo, in whose finding the
// scope and every example are hostile.
func explodeWithHostileValues(t *testing.T, writeURL string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		for scrape := 0; ctx.Err() == nil; scrape++ {
			var points []prompb.TimeSeries
			for i := range 120 {
				points = append(points,
					harness.Point(time.Now(), 1, "visits_total", "job", "calm", "page", strconv.Itoa(i)),
					harness.Point(time.Now(), 1, "visits_total", "job", hostileValue, "page", fmt.Sprint(hostileValue, scrape*120+i)))
			}
			if answer, err := harness.TryWrite(writeURL, harness.TenantHeader("hostile"), points...); err != nil || answer.Status/100 != 2 {
				t.Errorf("a write got %v, %v", answer, err)
				return
			}
			time.Sleep(300 * time.Millisecond)
		}
	})
	t.Cleanup(sender.Wait)
	return func() { cancel(); sender.Wait() }
}

func expectHostileValuesAsText(t *testing.T, shown string) {
	t.Helper()
	for _, value := range hostileValues {
		if !strings.Contains(shown, value) {
			t.Errorf("%s is missing from:\n%s", value, shown)
		}
	}
	if strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
		t.Errorf("a control character in %q", shown)
	}
}

func startChromium(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Tool(t, "chromium")), chromedp.StartTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	// A step that hangs, as it would behind an alert box, ends with the browser.
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(stop)
	ctx, stopAllocator := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stopAllocator)
	ctx, stopBrowser := chromedp.NewContext(ctx)
	t.Cleanup(stopBrowser)
	harness.Check(t, chromedp.Do(ctx))
	for _, permission := range []string{"clipboard-read", "clipboard-write"} {
		_, err := chromedp.CallBrowser(ctx, browser.SetPermission, browser.SetPermissionParams{
			Permission: &browser.PermissionDescriptor{Name: permission}, Setting: browser.PermissionSettingGranted,
		})
		harness.Check(t, err)
	}
	return ctx
}

// A tab is the browser as one test drives it.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	harness.Check(b.t, chromedp.Do(ctx, steps...))
}

// text returns the string that a script's expression gives.
func (b tab) text(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](expression, chromedp.EvalAwaitPromise))
	harness.Check(b.t, err)
	return text
}

func (b tab) until(condition string) {
	b.t.Helper()
	harness.Eventually(b.t, condition, func() error {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		if err == nil && !holds {
			err = fmt.Errorf("the page reads:\n%s", b.text(`document.body?.innerText.replace(/^.*UTC [\d, ]+\n/gm, "") ?? ""`))
		}
		return err
	})
}

// follow clicks a link once it is there, and waits for an element of the next page.
func (b tab) follow(link, arrived string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.querySelector(%q)", link))
	b.text(fmt.Sprintf(`document.querySelector(%q).click(), ""`, link))
	b.until(fmt.Sprintf(`document.querySelector(%q) && document.readyState == "complete"`, arrived))
}

func (b tab) awaitRefreshes() {
	b.t.Helper()
	b.text(`performance.clearResourceTimings(), ""`)
	b.until(`performance.getEntriesByName(location.href, "resource").length >= 2`)
}

func (b tab) copyRule() string {
	b.t.Helper()
	b.do(chromedp.Click("[data-copy]"))
	b.until(`document.querySelector("[data-copy]").textContent == "Copied"`)
	return b.text(`navigator.clipboard.readText()`)
}

// expectHostileValuesAsText looks at the page after it has refreshed, which is a second way in.
func (b tab) expectHostileValuesAsText() {
	b.t.Helper()
	b.awaitRefreshes()
	expectHostileValuesAsText(b.t, b.text(`document.body.innerText`))
	b.until(`!document.querySelector("main img, main script")`)
}
