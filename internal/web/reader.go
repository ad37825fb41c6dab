package web

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/usage/advisor"
)

// A reader is the guard as one request may see it. Whatever spans tenants is
// read through its methods, so that confinement is decided in one place.
type reader struct {
	source report.Source
	// confined is true if a header names tenant, which is then all there is to see.
	confined bool
	tenant   string
	// allTenants asks the source at most once.
	allTenants func() []report.Tenant
}

// readerOf refuses tenant headers that disagree, since one of them may be the
// reader's own, sent past a proxy that sets only the other. An empty header
// confines too: a proxy that lost the name must not open every tenant.
func (s *server) readerOf(r *http.Request) (reader, error) {
	rd := reader{source: s.Source, allTenants: sync.OnceValue(s.Source.Tenants)}
	for _, name := range s.TenantHeaders {
		for _, tenant := range r.Header.Values(name) {
			if rd.confined && tenant != rd.tenant {
				return reader{}, fmt.Errorf("the tenant headers (%s) name more than one tenant", strings.Join(s.TenantHeaders, ", "))
			}
			rd.confined, rd.tenant = true, tenant
		}
	}
	return rd, nil
}

func (rd reader) tenants() []report.Tenant {
	all := rd.allTenants()
	if !rd.confined {
		return all
	}
	i := slices.IndexFunc(all, func(t report.Tenant) bool { return t.Tenant == rd.tenant })
	if i < 0 {
		return nil
	}
	return all[i : i+1]
}

func (rd reader) rulesStatus() report.RulesStatus {
	status := rd.source.RulesStatus()
	if rd.confined {
		status.Files = nil
	}
	if status.Error != "" {
		status.Error = rd.reloadError(status.Error)
	}
	return status
}

// reloadError hides the cause from a confined reader: it may quote any tenant's rules.
func (rd reader) reloadError(cause string) string {
	if rd.confined {
		return "the rules files have a mistake, which the guard's log names"
	}
	return cause
}

// events hides from a confined reader how the rules changed, since that may tell of other tenants.
func (rd reader) events(q report.Query) []report.Event {
	return each(rd.source.Events(q), func(e report.Event) report.Event {
		if rd.confined && e.Kind == report.RulesLoaded {
			e.Summary, e.Changes = "Loaded the rules.", nil
		} else if rd.confined && e.Kind == report.RulesFailed {
			e.Summary = "The old rules stay: " + rd.reloadError("") + "."
		}
		return e
	})
}

// A question is a reader and what it asks for.
type question struct {
	reader
	query   report.Query
	params  url.Values
	price   teams.Price
	advisor *advisor.Advisor
}

// everywhere holds the parameters that every endpoint and page takes.
var everywhere = []string{"tenant", "limit", "search"}

// apiQuestionOf refuses a parameter that would be ignored: its sender takes the answer for a filtered one.
func (s *server) apiQuestionOf(r *http.Request, own []string) (question, error) {
	takes := slices.Concat(own, everywhere)
	for _, name := range slices.Sorted(maps.Keys(r.URL.Query())) {
		switch {
		case name == s.TeamLabel && !slices.Contains(takes, name) && slices.Contains(takes, "team"):
			return question{}, fmt.Errorf("there is no parameter %.40q; for one value of that label, use team=", name)
		case !slices.Contains(takes, name):
			return question{}, fmt.Errorf("there is no parameter %.40q; this endpoint takes %s", name, strings.Join(takes, ", "))
		case len(r.URL.Query()[name]) > 1:
			return question{}, fmt.Errorf("the parameter %q is given more than once", name)
		}
	}
	return s.questionOf(r, own)
}

// questionOf reads only the parameters that every page takes, and its own.
func (s *server) questionOf(r *http.Request, own []string) (question, error) {
	rd, err := s.readerOf(r)
	if err != nil {
		return question{}, err
	}
	params, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return question{}, fmt.Errorf("the query string is not URL-encoded: %w", err)
	}
	maps.DeleteFunc(params, func(name string, _ []string) bool {
		return !slices.Contains(own, name) && !slices.Contains(everywhere, name)
	})
	query := report.Query{Tenant: s.chooseTenant(rd, params), Limit: report.DefaultLimit, Search: strings.TrimSpace(params.Get("search"))}
	if params.Has("team") {
		query.Team = new(params.Get("team"))
	}
	if query.Start, err = parseTime(params, "start"); err != nil {
		return question{}, err
	}
	if query.End, err = parseTime(params, "end"); err != nil {
		return question{}, err
	}
	if !query.End.IsZero() && query.End.Before(query.Start) {
		return question{}, errors.New("end is before start")
	}
	if text := params.Get("limit"); text != "" {
		limit, err := strconv.ParseInt(text, 10, 32)
		if err != nil || limit < 1 {
			return question{}, fmt.Errorf("limit is %.40q, but must be a whole number from 1 to 2147483647", text)
		}
		query.Limit = int(limit)
	}
	return question{reader: rd, query: query, params: params, price: s.Price, advisor: s.Advisor}, nil
}

// chooseTenant tells "tenant=", which is the tenant "", from no parameter at all.
func (s *server) chooseTenant(rd reader, params url.Values) string {
	if rd.confined {
		return rd.tenant
	}
	if params.Has("tenant") {
		return params.Get("tenant")
	}
	if all := rd.tenants(); len(all) > 0 {
		return all[0].Tenant
	}
	if s.LatestTenant != nil {
		return s.LatestTenant()
	}
	return ""
}

func (q question) required(param, example string) (string, error) {
	value := q.params.Get(param)
	if value == "" {
		return "", fmt.Errorf("the parameter %q is missing, as in %s=%s", param, param, example)
	}
	return value, nil
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
