package shapes

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
)

const (
	testWindow   = 20 * time.Minute
	tick         = testWindow / window.TicksPerWindow
	replicaLabel = "__replica__"
)

// rig is a guard on a clock that moves by hand.
type rig struct {
	*testing.T
	guard   *guard.Guard
	decoder *remotewrite.Decoder
	options guard.Options
	files   []policy.File
	now     time.Time
}

// newRig opens a guard. Without a folder, it can't be restarted.
func newRig(t *testing.T, storage upstream.Storage, folder string) *rig {
	r := &rig{T: t, now: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)}
	r.options = guard.Options{
		Window: testWindow, MemoryLimit: 1 << 30, Storage: storage, StoragePath: folder,
		ReplicaLabels: []string{replicaLabel}, TeamLabel: "namespace", Now: func() time.Time { return r.now },
	}
	r.open()
	t.Cleanup(func() {
		r.close()
		*r = rig{} // the parent test keeps this function, and with it all that was stored
	})
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open() {
	var err error
	r.guard, err = guard.Open(r.options)
	r.check(err)
	r.decoder = remotewrite.NewDecoder(remotewrite.Options{Hasher: r.guard.Hasher(), ReplicaLabels: r.options.ReplicaLabels})
}

func (r *rig) close() { r.check(r.guard.Close(context.Background())) }

func (r *rig) restart() {
	r.close()
	r.open()
}

// crash starts the guard again from what its folder holds at this moment.
func (r *rig) crash() {
	left := r.TempDir()
	r.check(os.CopyFS(left, os.DirFS(r.options.StoragePath)))
	r.options.StoragePath = left
	r.restart()
}

// load puts a rules file beside the others, or in place of the one of that name.
func (r *rig) load(name, content string) {
	r.files = slices.DeleteFunc(r.files, func(f policy.File) bool { return f.Name == name+".yaml" })
	r.files = append(r.files, policy.File{Name: name + ".yaml", Content: []byte("# rules\n" + content)})
	rules, err := policy.Parse(r.files...)
	r.check(err)
	r.options.Rules = rules
	r.guard.SetRules(rules)
}

func (r *rig) wait(d time.Duration) {
	for ; d > 0; d -= tick {
		r.now = r.now.Add(min(d, tick))
		r.guard.Advance(min(d, tick))
	}
}

func (r *rig) send(body []byte) remotewrite.Answer {
	req, err := r.decoder.Decode(body, remotewrite.Format{Version: remotewrite.V1})
	r.check(err)
	defer req.Release()
	return r.guard.Write(context.Background(), req, upstream.Sender{})
}

func (r *rig) report() report.Report { return r.guard.Report(report.Query{Limit: report.DefaultLimit}) }
