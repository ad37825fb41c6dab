package promtest

import (
	"context"
	"math"
	"os"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// What the rigs around a guard have in common.
var (
	// Epoch is where a clock that moves by hand starts.
	Epoch = time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)
	// Stale is the value of a stale marker.
	Stale = math.Float64frombits(value.StaleNaN)
	// ReplicaLabels are those of the guard.
	ReplicaLabels = []string{"__replica__"}
)

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Rules parses a rules file, which may be empty.
func Rules(t testing.TB, text string) *policy.Rules {
	t.Helper()
	rules, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte("# rules\n" + text)})
	Check(t, err)
	rules, err = rules.WithReplicaLabels(ReplicaLabels...)
	Check(t, err)
	return rules
}

// LeftByCrash returns a copy of what a state folder holds at this moment.
func LeftByCrash(t testing.TB, folder string) string {
	t.Helper()
	left := t.TempDir()
	Check(t, os.CopyFS(left, os.DirFS(folder)))
	return left
}

// Guard is what takes the writes of a test.
type Guard interface {
	Hasher() series.Hasher
	Write(context.Context, *remotewrite.Request, upstream.Sender) remotewrite.Answer
}

// Listener decodes bodies for a guard.
type Listener struct {
	guard   Guard
	decoder *remotewrite.Decoder
}

// Listen returns the listener of a guard.
func Listen(g Guard) Listener {
	return Listener{g, remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher(), ReplicaLabels: ReplicaLabels})}
}

// Post takes a compressed body through the guard.
func (l Listener) Post(t testing.TB, body []byte, version remotewrite.Version, from upstream.Sender) remotewrite.Answer {
	t.Helper()
	request, err := l.decoder.Decode(body, remotewrite.Format{Version: version})
	Check(t, err)
	defer request.Release()
	return l.guard.Write(context.Background(), request, from)
}
