package demo

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

// A narrator knows when the senders misbehave. All else it learns as a user
// would: from the guard's API, and from the storage.
type narrator struct {
	out      *terminal.Printer
	web      *url.URL
	rulesDir string
	tenants  []tenant
	storage  *storage
	start    time.Time
	// told holds what has been said, so that each thing is said once.
	told map[event]bool
}

type event struct{ tenant, what string }

func (n *narrator) run(ctx context.Context) {
	n.told = map[event]bool{}
	n.out.Line(terminal.Bold, "The report is at %s", n.web)
	n.out.Line(terminal.Faint, "Two made-up tenants write through a real guard to a stand-in storage.")
	n.out.Line(terminal.Faint, "The window is %s instead of 20m, so things happen fast. Ctrl-C ends it.", window)
	n.out.Line(terminal.Faint, "The history begins with a made-up week: %shistory", n.web)
	n.out.Blank()
	every(ctx, scrapeInterval, func() {
		stored := n.storage.active(time.Now())
		for _, t := range n.tenants {
			guard := fetch.Guard{Client: loopbackClient, URL: n.web.String()}
			// A report that doesn't come is asked for again in a moment.
			if r, err := fetch.Ask[report.Report](guard, "report", url.Values{"tenant": {t.name}}); err == nil {
				n.tell(t, r, stored[t.name])
			}
		}
		_ = n.out.Flush() // the demo goes on without a terminal
	})
}

func (n *narrator) tell(t tenant, r report.Report, stored int) {
	elapsed := time.Since(n.start)
	news := func(what string, style terminal.Style, format string, args ...any) bool {
		if n.told[event{t.name, what}] {
			return false
		}
		n.told[event{t.name, what}] = true
		n.out.Line(style, "%3.0fs  %-4s  %s", elapsed.Seconds(), t.name, fmt.Sprintf(format, args...))
		return true
	}
	more := func(format string, args ...any) {
		n.out.Line(terminal.Plain, "%12s%s", "", fmt.Sprintf(format, args...))
	}

	if elapsed > window/6 {
		news("steady", terminal.Plain, "Offers %s series. The storage holds %s.", terminal.Count(r.OfferedSeries), terminal.Count(stored))
	}
	if elapsed > window/4 && !n.told[event{t.name, "savings"}] {
		params := url.Values{"tenant": {t.name}}
		if advice, err := fetch.Ask[report.Recommendations](fetch.Guard{Client: loopbackClient, URL: n.web.String()}, "recommendations", params); err == nil {
			news("savings", terminal.Plain, "Its dashboards and alerts need only %s of them: %ssavings?%s", terminal.Count(advice.Series-advice.SeriesSaved), n.web, params.Encode())
		}
	}
	if elapsed > t.explosion.begins {
		news("explosion", terminal.Warning, "%s", t.story)
	}
	for _, f := range r.Findings {
		if news("finding", terminal.Bad, "Finding: %s", f.Summary) {
			link := n.web.JoinPath("finding")
			link.RawQuery = url.Values{"tenant": {t.name}, "id": {f.ID}}.Encode()
			more("The fix is at %s", link)
			if !t.autopilot {
				more("To see it work, save it as %s", filepath.Join(n.rulesDir, "fix.yaml"))
			}
		}
		if f.Autopilot {
			news("autopilot", terminal.Good, "Autopilot applies the rule: the new series are merged, and their rates stay right.")
		}
	}
	for _, rule := range r.Rules {
		for _, b := range rule.Budgets {
			team, isTeams := b.By["namespace"]
			switch {
			case rule.DryRun || b.Used < b.Max:
			case isTeams:
				news("over "+team, terminal.Warning, "The team %s is over its budget of %s. What was refused is on its page: %steam?%s",
					team, terminal.Count(b.Max), n.web, url.Values{"tenant": {t.name}, "team": {team}}.Encode())
			default:
				news("full", terminal.Good, "The limit %s holds at %s. Series that were flowing go on flowing.", rule.Name, terminal.Count(b.Max))
			}
		}
	}
}
