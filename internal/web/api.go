package web

import (
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/cardguard/cardguard/internal/report"
)

// envelope is Prometheus's.
type envelope[T any] struct {
	Status    string `json:"status"`
	Data      *T     `json:"data,omitempty"`
	ErrorType string `json:"errorType,omitempty"`
	Error     string `json:"error,omitempty"`
}

var teamsParams = []string{"team", "sort"}

func (s *server) routeAPI(mux *http.ServeMux) {
	mux.Handle("/api/v1/tenants", endpoint(s, getTenants))
	mux.Handle("/api/v1/teams", endpoint(s, getTeams, teamsParams...))
	mux.HandleFunc("GET /api/v1/teams.csv", s.serveTeamsCSV)
	mux.HandleFunc("POST /api/v1/demand", s.serveDemand)
	mux.Handle("/api/v1/report", endpoint(s, getReport, "team"))
	mux.Handle("/api/v1/report/metric", endpoint(s, getMetric, "name"))
	mux.Handle("/api/v1/report/finding", endpoint(s, getFinding, "id"))
	mux.Handle("/api/v1/history", endpoint(s, getHistory, "team", "start", "end"))
	mux.Handle("/api/v1/events", endpoint(s, getEvents, "team", "start", "end"))
	mux.Handle("/api/v1/findings", endpoint(s, getFindings, "team", "start", "end"))
	mux.Handle("/api/v1/explain", endpoint(s, getExplanation, "series"))
	mux.Handle("/api/v1/rules/status", endpoint(s, getRulesStatus))
	for _, path := range []string{"/api/v1/write", "/api/v1/push", "/api/v1/receive"} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			writeError(w, http.StatusNotFound, "not_found", "this is the web listener; send writes to --write.listen-address")
		})
	}
	mux.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, http.StatusNotFound, "not_found", fmt.Sprintf("there is no endpoint %.80q", r.URL.Path))
	})
}

// endpoint serves what get returns, and takes params beside the usual ones. Any error of get is the reader's mistake.
func endpoint[T any](s *server, get func(question) (T, error), params ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			writeError(w, http.StatusMethodNotAllowed, "bad_data", "this endpoint takes GET")
			return
		}
		var data T
		q, err := s.apiQuestionOf(r, params)
		if err == nil {
			data, err = get(q)
		}
		if err != nil {
			writeError(w, http.StatusBadRequest, "bad_data", err.Error())
			return
		}
		writeJSON(w, http.StatusOK, envelope[T]{Status: "success", Data: &data})
	}
}

func writeError(w http.ResponseWriter, status int, kind, cause string) {
	writeJSON(w, status, envelope[struct{}]{Status: "error", ErrorType: kind, Error: cause})
}

func writeJSON[T any](w http.ResponseWriter, status int, body envelope[T]) {
	// Scripts trip over a list that is null.
	encoded, err := json.Marshal(body, jsonv1.DefaultOptionsV1(), json.FormatNilSliceAsNull(false), json.FormatNilMapAsNull(false))
	if err != nil {
		writeError(w, http.StatusInternalServerError, "internal", err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(encoded, '\n')) // fails only if the reader has left
}

func getTenants(q question) ([]report.Tenant, error) {
	return first(q.tenants(), q.query.Limit), nil
}

func getReport(q question) (report.Report, error) {
	return q.source.Report(q.query), nil
}

func getMetric(q question) (report.MetricDetail, error) {
	name, err := q.required("name", "http_requests_total")
	if err != nil {
		return report.MetricDetail{}, err
	}
	return q.source.Metric(q.query, name), nil
}

func getHistory(q question) (report.History, error) {
	return q.source.History(q.query), nil
}

func getEvents(q question) ([]report.Event, error) { return q.events(q.query), nil }

func getFindings(q question) ([]report.PastFinding, error) {
	return q.source.PastFindings(q.query), nil
}

func getFinding(q question) (report.PastFinding, error) {
	id, err := q.required("id", "5f3a9c1e")
	found, ok := findFinding(q.source, q.source.Report(report.Query{Tenant: q.query.Tenant, Limit: lookupLimit}), id)
	if err == nil && !ok {
		err = fmt.Errorf("the tenant has no finding %.40q within --history.retention", id)
	}
	return found, err
}

func getExplanation(q question) (report.Explanation, error) {
	selector, err := q.required("series", `up{job="api",instance="10.0.0.1:80"}`)
	if err != nil {
		return report.Explanation{}, err
	}
	return q.source.Explain(q.query.Tenant, selector)
}

func getRulesStatus(q question) (report.RulesStatus, error) {
	return q.rulesStatus(), nil
}
