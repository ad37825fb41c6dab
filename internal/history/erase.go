package history

import (
	"maps"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// A value that a rewrite removes must leave the history too, also if it was recorded
// weeks before. So whatever is stored says which values it quotes, and loses them when
// the rewrites change. Its counts stay.

// An eraser knows which of a tenant's values the rules may remove.
type eraser struct {
	rules             *policy.Rules
	tenant, teamLabel string
}

func (a *archive) eraserFor(tenant string) eraser {
	return eraser{a.rules.Load(), tenant, a.opts.TeamLabel}
}

// renamed returns a test of whether a rewrite replaces a metric's name.
func (e eraser) renamed() func(metric string) bool {
	var planner *policy.Planner
	var plan policy.Plan
	return func(metric string) bool {
		if planner == nil {
			planner = e.rules.For(e.tenant)
		}
		planner.Plan(series.FromStrings(series.NameLabel, metric), &plan)
		return plan.DroppedBy == nil && len(plan.Rewrites) > 0 && plan.Labels.Metric() != metric
	}
}

// removes reports whether a label may be removed from series that have the known labels.
func (e eraser) removes(known map[string]string, label string) bool {
	if label == series.NameLabel {
		return e.renamed()(known[label])
	}
	var ls []string
	for name, value := range known {
		ls = append(ls, name, value)
	}
	return e.rules.MayRemove(e.tenant, series.FromStrings(ls...), label)
}

func (e eraser) removesAnyOf(values map[string]string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(values)), func(label string) bool { return e.removes(values, label) })
}

func (e eraser) removesTeam(team *string) bool {
	return team != nil && *team != "" && e.removesAnyOf(map[string]string{e.teamLabel: *team})
}

func (e eraser) removesName(n name) bool {
	if n.isTeam {
		return e.removesTeam(&n.text)
	}
	return e.renamed()(n.text)
}

func (r *recent) erase(e eraser) {
	maps.DeleteFunc(r.names, func(_ uint64, n name) bool { return e.removesName(n) })
}

func rewritesOf(rules *policy.Rules) string { return strconv.FormatUint(rules.RewritesDigest(), 16) }

// SetRules logs a load of the rules files, and erases the values that they remove.
// The guard must have forgotten those values first.
func (s *Store) SetRules(rules *policy.Rules) {
	s.eraseMemory(rules)
	s.archive.logLoad(rules)
	s.Flush()
}

func (s *Store) eraseMemory(rules *policy.Rules) {
	s.recording.Lock()
	defer s.recording.Unlock()
	// A write in progress holds names that it read under the old rules.
	s.archive.writing.Lock()
	defer s.archive.writing.Unlock()
	if old := s.archive.rules.Swap(rules); old.RewritesDigest() == rules.RewritesDigest() {
		return
	}
	s.archive.unerased.Store(true)
	s.archive.queue.edit(s.archive.erased)
	for _, t := range s.tenants.all() {
		e := s.archive.eraserFor(t.name)
		t.mu.Lock()
		t.recent.erase(e)
		for _, f := range t.findings {
			f.erase(e)
		}
		t.mu.Unlock()
	}
}

// erased returns a stored value without what the rules remove, or nil if nothing is left.
func (a *archive) erased(at place, value []byte) []byte {
	if at.scope == wholeGuard || value == nil {
		return value
	}
	e := a.eraserFor(at.scope.tenant())
	switch at.bucket {
	case string(namesBucket):
		if n, ok := decodeName(value); !ok || e.removesName(n) {
			return nil
		}
	case string(eventsBucket):
		event := decodeEvent(value)
		event.erase(e)
		return event.encode()
	case string(findingsBucket):
		f := decodeFinding(value)
		f.erase(e)
		return f.encode()
	}
	return value
}

func (a *archive) eraseFile() error {
	if !a.unerased.Load() {
		return nil
	}
	err := a.db.update(func(tx *bolt.Tx) error {
		changed := map[place][]byte{}
		for _, sc := range scopes(tx) {
			for _, bucket := range [][]byte{namesBucket, eventsBucket, findingsBucket} {
				_ = forEach(tx, sc, bucket, func(key, value []byte) error { // fails only if this does
					at := place{sc, string(bucket), string(key)}
					if left := a.erased(at, value); !slices.Equal(left, value) {
						changed[at] = left
					}
					return nil
				})
			}
		}
		for at, value := range changed {
			if err := putRow(tx, at, value); err != nil {
				return err
			}
		}
		// Until the free pages are gone too, a restart must do all this again.
		return tx.Bucket(metaBucket).Delete(rewritesKey)
	})
	if err == nil {
		err = a.db.compact()
	}
	a.unerased.Store(err != nil)
	a.savedRules = "" // so that the next commit notes the rewrites
	return err
}
