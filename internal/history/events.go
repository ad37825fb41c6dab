package history

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

type storedEvent struct {
	report.Event
	// TeamHash outlasts the team's name. It is 0 for no team.
	TeamHash uint64 `json:"-"`
	// Quotes holds the label values in Summary, and Plain says the same without them.
	Quotes map[string]string `json:"quotes,omitempty"`
	Plain  string            `json:"plain,omitempty"`
}

func hashOfTeam(team *string) uint64 {
	if team == nil {
		return 0
	}
	return teamHash(*team)
}

// encodeJSON puts the team before the JSON, so that one team's values are found without parsing all.
func encodeJSON[T any](at time.Time, team uint64, value T) []byte {
	var w record.Writer
	w.Word(team)
	encoded, _ := json.Marshal(value) // these types always can be
	w.Bytes(encoded)
	return dated(at, w.Data())
}

// decodeJSON leaves empty what it can't read.
func decodeJSON[T any](value []byte, into *T) (team uint64) {
	_, data := undated(value)
	r := record.NewReader(data)
	team = r.Word()
	_ = json.Unmarshal(r.Bytes(), into)
	return team
}

func isOfTeam(value []byte, team *string) bool {
	_, data := undated(value)
	return team == nil || record.NewReader(data).Word() == teamHash(*team)
}

func (e storedEvent) encode() []byte { return encodeJSON(e.Time, e.TeamHash, e) }

func decodeEvent(value []byte) (e storedEvent) {
	e.TeamHash = decodeJSON(value, &e)
	return e
}

func (e *storedEvent) erase(by eraser) {
	if by.removesAnyOf(e.Quotes) {
		e.Summary, e.Quotes, e.Plain = e.Plain, nil, ""
	}
	if by.removesTeam(e.Team) {
		e.Team = nil
	}
}

// addEvent puts an event in the history and in the guard's log.
func (a *archive) addEvent(sc scope, e storedEvent) {
	e.Time, e.TeamHash = a.queue.eventTime(a.opts.Now()), hashOfTeam(e.Team)
	a.queue.put(sc, eventsBucket, timeKey(e.Time), e.encode())

	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("kind", string(e.Kind)), slog.String("summary", e.Summary)}
	if slices.Contains([]report.EventKind{report.RulesFailed, report.BudgetFull, report.FindingOpened, report.FindingReopened}, e.Kind) {
		level = slog.LevelWarn
	}
	if sc != wholeGuard {
		attrs = append(attrs, slog.String("tenant", sc.tenant()))
	}
	if e.Finding != "" {
		attrs = append(attrs, slog.String("id", e.Finding))
	}
	if e.Hash != "" {
		attrs = append(attrs, slog.String("hash", e.Hash), slog.String("changes", strings.Join(e.Changes, " ")))
	}
	a.opts.Logger.LogAttrs(context.Background(), level, "Event", attrs...)
}

// Events implements report.Past. Changes of rules are listed for every tenant and team.
func (s *Store) Events(q report.Query) []report.Event {
	var values [][]byte
	for sc, team := range map[scope]*string{scopeOf(q.Tenant): q.Team, wholeGuard: nil} {
		s.settled().read(sc, eventsBucket, func(_, value []byte) bool {
			t, _ := undated(value)
			return !t.Before(q.Start) && (q.End.IsZero() || !t.After(q.End)) && isOfTeam(value, team)
		}, func(value []byte) { values = append(values, slices.Clone(value)) })
	}
	// A value begins with its time.
	slices.SortFunc(values, func(a, b []byte) int { return slices.Compare(b, a) })
	events := make([]report.Event, min(len(values), q.Limit))
	for i := range events {
		events[i] = decodeEvent(values[i]).Event
	}
	return events
}

const (
	// A flood of full budgets must not drown the log.
	maxBudgetEventsAtOnce = 20
	maxFullBudgets        = 1000
)

// watchBudgets logs a budget when it fills, and again only after it has had room for a window.
func (t *tenant) watchBudgets(rules []report.Rule, now time.Time) {
	logged := 0
	for _, rule := range rules {
		for _, b := range rule.Budgets {
			if rule.DryRun || b.Used < b.Max && b.Refused == 0 {
				continue
			}
			id := hash(fmt.Sprintf("%q %q %d", rule.Name, b.By, b.Max))
			if _, known := t.full[id]; !known {
				if logged++; logged > maxBudgetEventsAtOnce || len(t.full) >= maxFullBudgets {
					continue
				}
				t.archive.addEvent(scopeOf(t.name), budgetEvent(rule, b))
				t.archive.queue.put(scopeOf(t.name), budgetsBucket, hashKey(id), dated(now, nil))
			}
			t.full[id] = now
		}
	}
	for id, seen := range t.full {
		if now.Sub(seen) > t.archive.opts.Window {
			delete(t.full, id)
			t.archive.queue.put(scopeOf(t.name), budgetsBucket, hashKey(id), nil)
		}
	}
}

func budgetEvent(rule report.Rule, b report.Budget) storedEvent {
	unit := "series"
	if rule.Kind == report.ValueLimit {
		unit = "values"
	}
	sentence := func(which string) string {
		return fmt.Sprintf("The limit %s is full%s, at %s %s.", rule.Name, which, terminal.Count(b.Max), unit)
	}
	e := storedEvent{Event: report.Event{Kind: report.BudgetFull, Rule: rule.Name, Team: b.Team, Summary: sentence("")}}
	if len(b.By) > 0 {
		var pairs []string
		for _, label := range slices.Sorted(maps.Keys(b.By)) {
			pairs = append(pairs, series.QuoteName(label)+"="+strconv.Quote(terminal.Shorten(b.By[label], 200)))
		}
		e.Summary, e.Plain, e.Quotes = sentence(" for "+strings.Join(pairs, ", ")), sentence(" for one of its budgets"), b.By
	}
	return e
}

func (s *Store) restoreBudgets(tx *bolt.Tx, sc scope) error {
	return forEach(tx, sc, budgetsBucket, func(key, _ []byte) error {
		if len(key) != 8 {
			return errDamaged
		}
		t := s.tenants.lock(sc.tenant())
		defer t.mu.Unlock()
		t.full[binary.BigEndian.Uint64(key)] = s.archive.opts.Now()
		return nil
	})
}
