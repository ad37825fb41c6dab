package web

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/web/display"
)

var (
	//go:embed templates
	templateFiles embed.FS
	//go:embed static
	staticFiles embed.FS
)

// All pages lie in one folder and link relatively, so they need not know their
// path prefix. addSlash mends the one address at which that fails: a prefix
// typed without its last slash. It is inline since a relative src would fail too.
const addSlash = `if(!location.pathname.endsWith("/"))history.replaceState(null,"",location.origin+location.pathname+"/"+location.search)`

var contentPolicy = "default-src 'none'; script-src 'self' 'sha256-" + digest(addSlash) +
	"'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.StdEncoding.EncodeToString(sum[:])
}

const (
	// pageLimit is the length of a page's lists until the reader asks for more.
	pageLimit = 15
	// lookupLimit is the length of the lists in which a page looks for one item.
	lookupLimit   = 1000
	pickerTenants = 1000
)

// A frame is what every page has around its content.
type frame struct {
	links
	// Section is the address of the navigation entry that the page belongs to.
	Section string
	Title   string
	// Finding is the id of the finding that the page is about, if any.
	Finding string
	// Status is 0 for 200.
	Status   int
	Confined bool
	Tenants  []report.Tenant
	// OpenFindings is shown on every page, also in the tab's title.
	OpenFindings int
	ReloadError  string
	// HasRulesFile is true if the guard watches for rules files, whether or not there are any.
	HasRulesFile bool
	TeamLabel    string
	Price        teams.Price
	Refresh      time.Duration

	// report is the last that the view has read. Every page carries its warnings.
	report *report.Report
}

// Warnings are the tenant's. The first says what is wrong with Delivery, if anything is.
func (f *frame) Warnings() []string { return f.report.Warnings }

// Delivery is "" while the tenant's samples reach the storage.
func (f *frame) Delivery() report.Delivery { return f.report.Delivery }

// HasTenants is false where the guard has no tenant but "".
func (f *frame) HasTenants() bool { return f.Tenant != "" || len(f.Tenants) > 1 }

// AddSlash is empty but for the overview, which alone is at the prefix itself.
func (f *frame) AddSlash() template.JS {
	if f.Title == overviewTitle {
		return addSlash
	}
	return ""
}

// links makes relative addresses that keep the tenant, so that they can be shared.
type links struct {
	Tenant string
	// NamesTenant is false until there is a tenant. Even "" is named, since a larger one may appear.
	NamesTenant bool
}

// Link takes the parameters as name, value, name, value, and leaves out empty ones.
func (l links) Link(page string, params ...string) string { return l.address(page, valuesOf(params)) }

// TeamLink is Link for a page about one team, whose name may be empty.
func (l links) TeamLink(page, team string, params ...string) string {
	values := valuesOf(params)
	values.Set("team", team)
	return l.address(page, values)
}

func valuesOf(params []string) url.Values {
	values := url.Values{}
	for pair := range slices.Chunk(params, 2) {
		if pair[1] != "" {
			values.Set(pair[0], pair[1])
		}
	}
	return values
}

func (l links) address(page string, values url.Values) string {
	if l.NamesTenant {
		values.Set("tenant", l.Tenant)
	}
	if len(values) == 0 {
		return page
	}
	return page + "?" + values.Encode()
}

func (s *server) newFrame(q question, section string) *frame {
	tenants := q.tenants()
	f := &frame{
		links:        links{Tenant: q.query.Tenant},
		Section:      section,
		Confined:     q.confined,
		Tenants:      first(tenants, pickerTenants),
		ReloadError:  q.rulesStatus().Error,
		HasRulesFile: s.Reload != nil,
		TeamLabel:    s.TeamLabel,
		Price:        s.Price,
		Refresh:      5 * time.Second,
	}
	chosen := report.Tenant{Tenant: f.Tenant}
	if i := slices.IndexFunc(tenants, func(t report.Tenant) bool { return t.Tenant == f.Tenant }); i >= 0 {
		chosen = tenants[i]
	}
	if len(tenants) > 0 && !slices.Contains(f.Tenants, chosen) {
		f.Tenants = append(slices.Clip(f.Tenants), chosen)
	}
	f.NamesTenant = f.Tenant != "" || len(f.Tenants) > 0 || q.params.Has("tenant")
	f.OpenFindings = chosen.Findings
	return f
}

// readReport also paces the page's refresh to how often the figures change.
func (f *frame) readReport(q question, limit int) report.Report {
	query := q.query
	query.Limit = limit
	r := q.source.Report(query)
	f.report, f.Refresh = &r, min(f.Refresh, max(time.Second, seconds(r.WindowSeconds)/40))
	return r
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (s *server) routePages(mux *http.ServeMux) {
	mux.Handle("GET /{$}", page(s, "overview.html", "./", viewOverview))
	mux.Handle("GET /finding", page(s, "finding.html", "./", viewFinding, "id"))
	mux.Handle("GET /metric", page(s, "metric.html", "./", viewMetric, "name"))
	mux.Handle("GET /teams", page(s, "teams.html", "teams", viewTeams, "sort"))
	mux.Handle("GET /team", page(s, "team.html", "teams", viewTeam, "team"))
	mux.Handle("GET /history", page(s, "history.html", "history", viewHistory, "team", "start", "end", "last"))
	mux.Handle("GET /rules", page(s, "rules.html", "rules", viewRules))
	mux.Handle("GET /explain", page(s, "explain.html", "explain", viewExplain, "series"))
	mux.HandleFunc("GET /static/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		http.ServeFileFS(w, r, staticFiles, "static/"+r.PathValue("file"))
	})
}

// A part is what a shared template gets: the page, and the thing to show.
type part[T any] struct {
	Page *frame
	Of   T
}

var templateFuncs = template.FuncMap{
	"events":      func(f *frame, of []report.Event) part[[]report.Event] { return part[[]report.Event]{f, of} },
	"findings":    func(f *frame, of []findingCard) part[[]findingCard] { return part[[]findingCard]{f, of} },
	"explanation": func(f *frame, of report.Explanation) part[report.Explanation] { return part[report.Explanation]{f, of} },
	"series":      func(f *frame, of int) part[int] { return part[int]{f, of} },
	"budgets":     func(rule report.Rule) []ruleBudget { return budgetsOf([]report.Rule{rule}) },
	"tone":        func(kind report.EventKind) string { return cmp.Or(eventTones[kind], "info") },
	"oneLine":     func(text string) string { return strings.Join(strings.Fields(text), " ") },
	"text":        func(s *string) string { return *s },
}

// Frame lets a template hand the frame to a shared one.
func (f *frame) Frame() *frame { return f }

// page serves a template, which gets the frame's fields and the view as .View.
func page[V any](s *server, file, section string, view func(question, *frame) V, params ...string) http.HandlerFunc {
	layout := template.Must(template.New("layout.html").Funcs(display.Funcs).Funcs(templateFuncs).
		ParseFS(templateFiles, "templates/layout.html", "templates/parts.html", "templates/"+file))
	return func(w http.ResponseWriter, r *http.Request) {
		q, err := s.questionOf(r, params)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if q.params.Get("limit") == "" {
			q.query.Limit = pageLimit
		}
		if q.params.Has("id") && !q.params.Has("tenant") && !q.confined {
			q.query.Tenant = tenantOfFinding(q)
		}
		f := s.newFrame(q, section)
		data := struct {
			*frame
			View V
		}{f, view(q, f)}
		if f.report == nil {
			f.readReport(q, 1)
		}

		var html bytes.Buffer
		if err := layout.Execute(&html, data); err != nil {
			s.Logger.Error("Can't render a page", "page", file, "err", err)
			http.Error(w, "the page can't be rendered; the guard's log says why", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", contentPolicy)
		if f.Status != 0 {
			w.WriteHeader(f.Status)
		}
		_, _ = html.WriteTo(w) // fails only if the reader has left
	}
}
