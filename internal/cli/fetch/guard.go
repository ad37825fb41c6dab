package fetch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// maxAnswerBytes is far above a report that lists a million metrics.
const maxAnswerBytes = 1 << 30

// Envelope wraps every answer of the API.
type Envelope[T any] struct {
	Status string `json:"status"`
	Data   T      `json:"data"`
	Error  string `json:"error,omitempty"`
}

// Success wraps data as the API would.
func Success[T any](data T) Envelope[T] { return Envelope[T]{Status: "success", Data: data} }

// Guard is the web listener of a running guard.
type Guard struct {
	Client *http.Client
	// URL may have a path prefix, and a user and password.
	URL string
}

// Ask gets one endpoint under /api/v1.
func Ask[T any](g Guard, endpoint string, params url.Values) (T, error) {
	return Post[T](g, endpoint, params, nil)
}

// Post is Ask with a question that is sent as JSON, unless it is nil.
func Post[T any](g Guard, endpoint string, params url.Values, question any) (data T, err error) {
	base, err := parseURL(g.URL)
	if err != nil {
		return data, fmt.Errorf("--url: %w", err)
	}
	if base.Path == "" {
		base.Path = "/"
	}
	u := base.JoinPath("api/v1", endpoint)
	u.RawQuery = params.Encode()
	response, err := send(g.Client, u, "application/json", question)
	if err != nil {
		return data, fmt.Errorf("no answer from a guard at %s (set --url to its web listener): %w", public(base), err)
	}
	defer response.Body.Close()

	var answer Envelope[T]
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&answer)
	switch {
	case err == nil && answer.Status == "success":
		return answer.Data, nil
	case answer.Error != "":
		return data, errors.New(answer.Error)
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden:
		return data, fmt.Errorf("%s answered %s; give credentials with --http.config.file", public(base), response.Status)
	}
	return data, fmt.Errorf("%s answered %s without a report; is --url the guard's web listener?", public(base), response.Status)
}
