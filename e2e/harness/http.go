package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Programs restart often here, and a kept connection would then fail the next POST.
var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Answer is an HTTP response, read to its end.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Do sends one request. Only getting no answer is an error.
func Do(method, url string, header http.Header, body []byte) (Answer, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Answer{Status: response.StatusCode, Header: response.Header, Body: string(text)}, err
}

// fetch returns the body of an answer that must be a success.
func fetch(method, url string, header http.Header, body []byte) ([]byte, error) {
	answer, err := Do(method, url, header, body)
	if err == nil && answer.Status/100 != 2 {
		err = fmt.Errorf("%s %s: status %d: %s", method, url, answer.Status, answer.Body)
	}
	return []byte(answer.Body), err
}

// Answers returns a condition that holds once a GET of url succeeds.
func Answers(url string) func() error {
	return func() error {
		_, err := fetch(http.MethodGet, url, nil, nil)
		return err
	}
}

// Get returns the body of a page that must exist.
func Get(t testing.TB, url string, header http.Header) []byte {
	t.Helper()
	body, err := fetch(http.MethodGet, url, header, nil)
	Check(t, err)
	return body
}

// GetData returns what an API holds in Prometheus's envelope.
func GetData[T any](t testing.TB, url string, header http.Header) T {
	t.Helper()
	var envelope struct {
		Status string
		Data   T
	}
	body := Get(t, url, header)
	Check(t, json.Unmarshal(body, &envelope))
	if envelope.Status != "success" {
		t.Fatalf("GET %s: %s", url, body)
	}
	return envelope.Data
}

// sumOfMetric adds up the series on a /metrics page that have the name and the labels.
func sumOfMetric(t testing.TB, url, name string, labels []string) float64 {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(Get(t, url, nil)))
	Check(t, err)
	if families[name] == nil {
		return 0
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families[name])
	Check(t, err)
	sum := 0.0
	for _, sample := range samples {
		matches := true
		for i := 0; i < len(labels); i += 2 {
			matches = matches && string(sample.Metric[model.LabelName(labels[i])]) == labels[i+1]
		}
		if matches {
			sum += float64(sample.Value)
		}
	}
	return sum
}
