package harness

import (
	"testing"
	"time"
)

const (
	// patience is far more than any condition needs. Only a failing test waits it out.
	patience     = 60 * time.Second
	pollInterval = 100 * time.Millisecond
)

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls condition until it returns nil. If that never happens, the
// test ends with the last error.
func Eventually(t testing.TB, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for {
		began := time.Now()
		err := condition()
		if err == nil {
			return
		}
		if began.After(deadline) {
			t.Fatalf("waited %v until %s: %v", patience, what, err)
		}
		// A costly condition must leave CPU to the programs that it watches.
		time.Sleep(max(pollInterval, min(2*time.Since(began), time.Second)))
	}
}
