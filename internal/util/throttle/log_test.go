package throttle

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestEachMessageIsWrittenOncePerInterval(t *testing.T) {
	var out strings.Builder
	log := NewLog(slog.New(slog.NewTextHandler(&out, nil)))
	start := time.Now()
	for second := range 11 {
		log.Warn(start.Add(time.Duration(second)*time.Second), "frequent")
	}
	log.Warn(start.Add(11*time.Second), "rare")

	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	want := []string{"msg=frequent", "msg=frequent not_logged=9", "msg=rare"}
	if len(lines) != len(want) {
		t.Fatalf("the log is:\n%s", out.String())
	}
	for i, line := range lines {
		if !strings.HasSuffix(line, want[i]) {
			t.Errorf("line %d is %q, want it to end in %q", i, line, want[i])
		}
	}
}
