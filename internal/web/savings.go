package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage/advisor"
)

const (
	// A page waits for advice, or for the first reading of the queries, less long than the API does.
	apiPatience  = 45 * time.Second
	pagePatience = 5 * time.Second
)

func (s *server) routeSavings(mux *http.ServeMux) {
	mux.Handle("GET /savings", page(s, "savings.html", "savings", viewSavings))
	mux.Handle("GET /api/v1/recommendations", advised(s, getRecommendations))
	mux.Handle("POST /api/v1/recommendations", advised(s, s.postRecommendations))
	mux.Handle("GET /api/v1/usage", advised(s, getUsage, "metric"))
}

// advised is like endpoint, for answers that can also fail through no mistake of the reader.
func advised[T any](s *server, get func(question, *http.Request) (T, error), params ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), apiPatience)
		defer cancel()
		r.Body = http.MaxBytesReader(w, r.Body, s.Advisor.MaxQueryBytes())
		var data T
		q, err := s.apiQuestionOf(r, params)
		if err == nil {
			data, err = get(q, r.WithContext(ctx))
		}
		switch {
		case err == nil:
			writeJSON(w, http.StatusOK, envelope[T]{Status: "success", Data: &data})
		case errors.Is(err, advisor.ErrUnreadable), errors.Is(err, context.DeadlineExceeded):
			writeError(w, http.StatusServiceUnavailable, "unavailable", err.Error())
		default:
			writeError(w, http.StatusBadRequest, "bad_data", err.Error())
		}
	}
}

func getRecommendations(q question, r *http.Request) (report.Recommendations, error) {
	advice, err := q.advisor.Recommend(r.Context(), q.query.Tenant, q.confined, advisor.Question{})
	if advice.Proposals = q.proposals(advice); q.params.Has("limit") {
		advice.Proposals = first(advice.Proposals, q.query.Limit)
	}
	return advice, err
}

// postRecommendations reads one question at a time, since each may be large.
func (s *server) postRecommendations(q question, r *http.Request) (report.Recommendations, error) {
	select {
	case s.posting <- struct{}{}:
		defer func() { <-s.posting }()
	case <-r.Context().Done():
		return report.Recommendations{}, fmt.Errorf("the guard is busy with other questions: %w", r.Context().Err())
	}
	var asked advisor.Question
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&asked); err != nil {
		return report.Recommendations{}, fmt.Errorf("the body must be a question in JSON, of at most %d MiB (a 64th of --memory.limit): %w", s.Advisor.MaxQueryBytes()>>20, err)
	}
	return q.advisor.Recommend(r.Context(), q.query.Tenant, q.confined, asked)
}

func getUsage(q question, r *http.Request) (report.Usage, error) {
	metric, err := q.required("metric", "http_requests_total")
	if err != nil {
		return report.Usage{}, err
	}
	return q.advisor.Usage(r.Context(), q.query.Tenant, q.confined, metric)
}

// proposals returns those that the question's search finds.
func (q question) proposals(advice report.Recommendations) []report.Proposal {
	finds := report.Searcher(q.query.Search)
	return slices.DeleteFunc(slices.Clone(advice.Proposals), func(p report.Proposal) bool { return !slices.ContainsFunc(p.Metrics, finds) })
}

func (q question) adviceForPage() (report.Recommendations, error) {
	ctx, cancel := context.WithTimeout(context.Background(), pagePatience)
	defer cancel()
	return q.advisor.Recommend(ctx, q.query.Tenant, q.confined, advisor.Question{})
}

// teamSaving returns what the recommended rules would still save a team, or 0 if that isn't known.
func (q question) teamSaving(team string) int {
	advice, _ := q.adviceForPage()
	return advice.SavedByTeam[team]
}

type usageView struct {
	report.Usage
	More string
}

// usageOf returns nil if there are no queries to go by.
func (q question) usageOf(metric string, f *frame) *usageView {
	ctx, cancel := context.WithTimeout(context.Background(), pagePatience)
	defer cancel()
	u, err := q.advisor.Usage(ctx, q.query.Tenant, q.confined, metric)
	if err != nil {
		return nil
	}
	v := &usageView{Usage: u}
	if v.Readers = first(u.Readers, q.query.Limit); len(v.Readers) < len(u.Readers) {
		v.More = f.Link("metric", "name", metric, "limit", strconv.Itoa(4*q.query.Limit))
	}
	return v
}

type savingsView struct {
	report.Recommendations
	HasQueries   bool
	Error        string
	Rows         []report.Proposal
	Left, ToSave int
	Search, More string
}

func viewSavings(q question, f *frame) savingsView {
	f.Title = "Savings"
	advice, err := q.adviceForPage()
	v := savingsView{
		Recommendations: advice, HasQueries: !errors.Is(err, advisor.ErrNoQueries), Search: q.query.Search,
		Left: advice.Series - advice.SeriesSaved, ToSave: advice.SeriesSaved - advice.AlreadySaved,
	}
	if err != nil {
		v.Error = err.Error()
	}
	found, limit := q.proposals(advice), q.query.Limit
	if max(len(found), len(v.Conflicts), len(v.Doubts)) > limit {
		v.More = f.Link("savings", "search", v.Search, "limit", strconv.Itoa(4*limit))
	}
	v.Rows, v.Conflicts, v.Doubts = first(found, limit), first(v.Conflicts, limit), first(v.Doubts, limit)
	return v
}
