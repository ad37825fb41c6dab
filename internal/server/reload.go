package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/cardguard/cardguard/policy"
)

// rulesTarget is the guard, as far as reloading goes.
type rulesTarget interface {
	SetRules(*policy.Rules)
	RejectRules(error)
}

// reloader keeps the guard's rules in step with the files. It polls their content,
// which treats alike an edit, a rename, a new file in a glob and a swapped symlink.
type reloader struct {
	patterns      []string
	replicaLabels []string
	clusterLabel  string
	now           func() time.Time
	logger        *slog.Logger
	target        rulesTarget

	mu sync.Mutex
	// applied is what the files held at the last load, good or bad, and polled at the last poll.
	applied, polled digest
	// rules are those in force, and failure is why the last load left them so.
	rules   *policy.Rules
	failure error
}

type digest [sha256.Size]byte

func digestOf(files []policy.File, err error) digest {
	h := sha256.New()
	fmt.Fprintf(h, "%v\n", err)
	for _, f := range files {
		fmt.Fprintf(h, "%q %d\n", f.Name, len(f.Content))
		h.Write(f.Content)
	}
	return digest(h.Sum(nil))
}

// loadAtStart returns the first rules.
func (r *reloader) loadAtStart() (*policy.Rules, error) {
	// The digest comes first, so that an edit between the two reads causes a reload.
	r.applied = digestOf(policy.Read(r.patterns...))
	rules, empty, err := policy.LoadAtStart(r.patterns...)
	if err == nil {
		err = r.adopt(rules)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range empty {
		r.logger.Warn("A rules file is empty", "file", name)
	}
	if len(rules.Files()) == 0 {
		r.logger.Warn("No file matches --rules.file yet", "patterns", r.patterns)
	}
	return r.rules, nil
}

// adopt makes rules those in force, as far as they have not expired.
func (r *reloader) adopt(rules *policy.Rules) error {
	rules, err := rules.WithClusterLabel(r.clusterLabel).WithReplicaLabels(r.replicaLabels...)
	if err != nil {
		return err
	}
	now := r.now()
	if warnings := rules.Warnings(now); len(warnings) > 0 {
		r.logger.Warn("Some rules have no effect; cardguard check lists them all", "count", len(warnings), "first", warnings[0].String())
	}
	r.rules = rules.At(now)
	return nil
}

// expireLocked withdraws what has expired, also while the files can't be loaded.
func (r *reloader) expireLocked() {
	live := r.rules.At(r.now())
	if live == r.rules {
		return
	}
	r.logger.Info("A rule or override has expired", "at", r.rules.NextExpiry())
	r.rules = live
	if r.target.SetRules(live); r.failure != nil {
		r.target.RejectRules(r.failure)
	}
}

// reload loads the files as they are now.
func (r *reloader) reload() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applyLocked(r.rules.ReadAgain(r.patterns...))
}

// poll loads the files once they have changed and then stood still for one interval.
// The first half of a file is often valid, and would lift the limits in the second.
func (r *reloader) poll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expireLocked()
	files, err := r.rules.ReadAgain(r.patterns...)
	previous := r.polled
	r.polled = digestOf(files, err)
	if r.polled == previous && r.polled != r.applied {
		_ = r.applyLocked(files, err) // logged there
	}
}

func (r *reloader) applyLocked(files []policy.File, err error) error {
	r.applied = digestOf(files, err)
	var rules *policy.Rules
	if err == nil {
		rules, err = policy.Parse(files...)
	}
	if err == nil {
		err = r.adopt(rules)
	}
	if r.failure = err; err != nil {
		r.target.RejectRules(err)
		r.logger.Error("Could not reload the rules; the old ones stay in place", "err", err)
		return err
	}
	r.target.SetRules(r.rules)
	r.logger.Info("Reloaded the rules", "files", rules.Files())
	return nil
}

func pollInterval(window time.Duration) time.Duration {
	return min(max(window/10, 500*time.Millisecond), 2*time.Second)
}

// watch polls, and reloads at each signal, until ctx ends.
func (r *reloader) watch(ctx context.Context, interval time.Duration, signals <-chan os.Signal) {
	// Not a ticker: after a stall two ticks can come at once, and prove no stillness.
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			_ = r.reload() // logged there
		case <-timer.C:
			r.poll()
			timer.Reset(interval)
		}
	}
}
