package otlp

import (
	"encoding/json"
	"net/http"
	"strings"
)

// StatusFor returns the status that makes an exporter do what the given one asks
// of a remote-write sender. That retries after any 5xx, and an exporter after only three.
func StatusFor(status int) int {
	switch {
	case status/100 == 2:
		return http.StatusOK
	case status/100 == 5 && status != http.StatusBadGateway && status != http.StatusGatewayTimeout:
		return http.StatusServiceUnavailable
	}
	return status
}

// Accept answers with an ExportMetricsServiceResponse.
func (f Format) Accept(w http.ResponseWriter, rejected Rejected) {
	const partialSuccess, rejectedPoints, errorMessage = 1, 1, 2
	type partial struct {
		Points  int    `json:"rejectedDataPoints,string,omitempty"`
		Message string `json:"errorMessage"`
	}
	var body []byte
	switch reason := strings.ToValidUTF8(rejected.Reason, "?"); {
	case f.JSON && reason == "":
		body = []byte("{}")
	case f.JSON:
		body, _ = json.Marshal(map[string]partial{"partialSuccess": {rejected.Points, reason}})
	case reason != "":
		body = appendText(nil, partialSuccess, borrow(appendText(appendNumber(nil, rejectedPoints, uint64(rejected.Points)), errorMessage, reason)))
	}
	f.respond(w, http.StatusOK, body)
}

// Refuse answers with a google.rpc.Status. OTLP has no use for its code.
func (f Format) Refuse(w http.ResponseWriter, status int, reason string) {
	const statusMessage = 2
	if reason = strings.ToValidUTF8(strings.TrimSpace(reason), "?"); reason == "" {
		reason = http.StatusText(status)
	}
	body := appendText(nil, statusMessage, reason)
	if f.JSON {
		body, _ = json.Marshal(map[string]string{"message": reason})
	}
	f.respond(w, status, body)
}

func (f Format) respond(w http.ResponseWriter, status int, body []byte) {
	contentType := protobufType
	if f.JSON {
		contentType = jsonType
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	// A sender that has left needs no answer.
	_, _ = w.Write(body)
}
