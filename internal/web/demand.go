package web

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// maxDemandBytes holds some 200,000 series, which is more than one target may have.
const maxDemandBytes = 32 << 20

// serveDemand reads one series at a time, and one request, so that memory stays small.
func (s *server) serveDemand(w http.ResponseWriter, r *http.Request) {
	q, err := s.apiQuestionOf(r, nil)
	if err != nil {
		writeError(w, http.StatusBadRequest, "bad_data", err.Error())
		return
	}
	s.demanding.Lock()
	defer s.demanding.Unlock()
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Minute))
	in := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxDemandBytes))
	if token, _ := in.Token(); token != json.Delim('[') {
		writeError(w, http.StatusBadRequest, "bad_data", `the body must be a JSON list of series, such as ["up{job=\"api\"}"]`)
		return
	}
	demands := q.source.Demands(q.query.Tenant, func(yield func(series.Labels) bool) {
		for in.More() {
			var text string
			var ls series.Labels
			if err = in.Decode(&text); err == nil {
				ls, err = policy.ParseSeries(text)
			}
			if err != nil || !yield(ls) {
				return
			}
		}
		_, err = in.Token()
	})
	if err != nil {
		writeError(w, http.StatusBadRequest, "bad_data", fmt.Sprintf("reading the series, of at most %d MiB: %v", maxDemandBytes>>20, err))
		return
	}
	writeJSON(w, http.StatusOK, envelope[[]report.Demand]{Status: "success", Data: &demands})
}
