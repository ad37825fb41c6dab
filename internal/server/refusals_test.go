package server

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestTheOperatorHearsOfTheStoragesRefusals(t *testing.T) {
	var status atomic.Int32
	url, _ := newStorage(t, func(*http.Request, int) int { return int(status.Load()) })
	g := start(t, testConfig(t, url))

	for i, step := range []struct {
		status  int
		warning string
	}{
		{503, "has accepted none yet"},
		{404, "Check the path in --upstream.url"},
		{401, "Check the sender's credentials"},
		{204, ""},
		{400, "refuses writes with 400"},
		{404, "Check the path in --upstream.url"},
		{401, "refuses writes with 401"},
		{503, "have reached the storage"},
		{204, ""},
	} {
		status.Store(int32(step.status))
		g.expectWrite("up", step.status)
		report := g.expectGet(g.Web+"/api/v1/report", 200)
		if !strings.Contains(report, step.warning) || step.warning == "" && strings.Contains(report, "refuses writes") {
			t.Errorf("step %d: after a %d, the report is %s", i, step.status, report)
		}
	}
	if log := g.log.String(); !strings.Contains(log, `"The upstream refused a write" status=404`) {
		t.Errorf("the log lacks the refusal:\n%s", log)
	}
}
