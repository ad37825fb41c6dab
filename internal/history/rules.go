package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
)

const maxChanges = 50

// rulesLog knows what the rules were at the last load, also across a restart.
type rulesLog struct {
	mu   sync.Mutex
	last loadedRules
	// encoded is last, as it is stored.
	encoded string
	// failure is the cause of the last load, if that failed.
	failure string
}

type loadedRules struct {
	Hash    string    `json:"hash"`
	Outline []heading `json:"outline"`
}

// heading is what is stored of a policy.Heading.
type heading struct {
	Title  string `json:"title"`
	DryRun bool   `json:"dry_run,omitempty"`
	Max    int    `json:"max,omitempty"`
	Digest uint64 `json:"digest"`
}

func (l *rulesLog) restore(data []byte) {
	_ = json.Unmarshal(data, &l.last) // without it, the next load lists every rule as added
}

func (l *rulesLog) encode() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.encoded == "" {
		data, _ := json.Marshal(l.last) // this type always can be
		l.encoded = string(data)
	}
	return l.encoded
}

// logLoad logs a load that changes the rules, or that ends a failure.
func (a *archive) logLoad(rules *policy.Rules) {
	l, now := &a.loads, loadedRules{Hash: fmt.Sprintf("%016x", rules.Digest())}
	for _, h := range rules.Outline() {
		now.Outline = append(now.Outline, heading{strings.TrimSpace(h.Kind + " " + h.Name), h.DryRun, h.Max, h.Digest})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	changes := changesBetween(l.last.Outline, now.Outline)
	isNews := len(changes) > 0 || l.failure != "" || l.last.Hash != "" && l.last.Hash != now.Hash
	l.last, l.encoded, l.failure = now, "", ""
	if !isNews {
		return
	}
	summary := "Loaded the rules."
	if len(changes) > 0 {
		summary = "Loaded the rules. " + strings.Join(shortened(changes, 3), " ")
	}
	a.addEvent(wholeGuard, storedEvent{Event: report.Event{
		Kind: report.RulesLoaded, Summary: summary, Hash: now.Hash, Changes: shortened(changes, maxChanges),
	}})
}

// RejectRules logs a load that left the old rules in place, once for each cause.
func (s *Store) RejectRules(cause error) {
	defer s.Flush()
	l := &s.archive.loads
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != cause.Error() {
		l.failure = cause.Error()
		summary := "The old rules stay, since the new ones have a mistake: " + terminal.Shorten(l.failure, 1000)
		s.archive.addEvent(wholeGuard, storedEvent{Event: report.Event{Kind: report.RulesFailed, Summary: summary}})
	}
}

func shortened(changes []string, most int) []string {
	if len(changes) <= most+1 {
		return changes
	}
	return append(slices.Clip(changes[:most]), fmt.Sprintf("And %d more changes.", len(changes)-most))
}

// changesBetween quotes no selector, since one may hold values that a rewrite removes.
func changesBetween(before, after []heading) (changes []string) {
	old := map[string]heading{}
	for _, h := range before {
		old[h.Title] = h
	}
	for _, h := range after {
		was, existed := old[h.Title]
		delete(old, h.Title)
		var how []string
		if was.Max != h.Max {
			how = append(how, fmt.Sprintf("its maximum from %s to %s", terminal.Count(was.Max), terminal.Count(h.Max)))
		}
		if was.DryRun != h.DryRun {
			how = append(how, map[bool]string{true: "now a dry run", false: "now enforced"}[h.DryRun])
		}
		switch {
		case !existed && h.DryRun:
			changes = append(changes, "Added "+h.Title+", as a dry run.")
		case !existed:
			changes = append(changes, "Added "+h.Title+".")
		case len(how) > 0:
			changes = append(changes, "Changed "+h.Title+": "+strings.Join(how, ", and ")+".")
		case was != h:
			changes = append(changes, "Changed "+h.Title+".")
		}
	}
	for _, h := range before {
		if _, removed := old[h.Title]; removed {
			changes = append(changes, "Removed "+h.Title+".")
		}
	}
	return changes
}
