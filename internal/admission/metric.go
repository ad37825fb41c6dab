package admission

import (
	"strings"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// metric is what is counted for one metric name.
type metric struct {
	key       uint64
	name      string
	forwarded int
	classes   int
	// alteredUntil is the slice until which some offered series are not forwarded as they are.
	alteredUntil uint64
	// reserving counts open reservations that a series of this metric made.
	// While there are any, its samples are looked at for the next scrape.
	reserving int
	// mixedUntil is the slice until which they are looked at for a family that became mixed.
	mixedUntil uint64
	// untrackedUntil is the slice until which a series of it may flow without an entry.
	untrackedUntil uint64
	samples        atomic.Uint64
	// marks are readings of samples at the starts of the last slices, oldest first.
	marks   [window.SlicesPerWindow]mark
	account *memory.Account
}

type mark struct {
	at      float64
	samples uint64
}

func newMarks(now float64) (marks [window.SlicesPerWindow]mark) {
	for i := range marks {
		marks[i].at = now
	}
	return marks
}

// unlisted stands in for the metrics that there is no memory for.
var unlisted = &metric{}

func metricBytes(name string) int { return 208 + len(name) }

// metricLocked returns the metric of a label set, or nil.
func (l *Ledger) metricLocked(ls series.Labels) *metric {
	for i := range ls {
		if ls[i].Name == series.NameLabel {
			return l.metrics[l.Hasher.TermOf(&ls[i])]
		}
	}
	return nil
}

// ensureMetricLocked returns the metric of a label set, and makes it if need be.
func (l *Ledger) ensureMetricLocked(ls series.Labels, account *memory.Account) *metric {
	if m := l.metricLocked(ls); m != nil {
		return m
	}
	name := strings.Clone(ls.Metric())
	m := &metric{key: l.Hasher.Term(series.NameLabel, name), name: name, account: account, marks: newMarks(l.now)}
	m.untrackedUntil = l.total.untrackedUntil
	l.metrics[m.key] = m
	account.Force(metricBytes(name))
	return m
}

// metricIfRoomLocked is ensureMetricLocked for a series that is not forwarded.
func (l *Ledger) metricIfRoomLocked(ls series.Labels) *metric {
	if m := l.metricLocked(ls); m != nil {
		return m
	}
	if !l.Cache.HasSpareRoom(metricBytes(ls.Metric())) {
		return unlisted
	}
	return l.ensureMetricLocked(ls, l.Cache)
}

func (m *metric) samplesPerTick(now float64) float64 {
	oldest := m.marks[0]
	if now <= oldest.at {
		return 0
	}
	return float64(m.samples.Load()-oldest.samples) / (now - oldest.at)
}

// collectMetricsLocked takes the readings of a new slice, and forgets the metrics that are gone.
func (l *Ledger) collectMetricsLocked() {
	l.total.takeReading(l.now)
	for key, m := range l.metrics {
		if m.classes == 0 && l.slice >= m.alteredUntil {
			delete(l.metrics, key)
			m.account.Give(metricBytes(m.name))
			continue
		}
		m.takeReading(l.now)
	}
}

func (m *metric) takeReading(now float64) {
	copy(m.marks[:], m.marks[1:])
	m.marks[len(m.marks)-1] = mark{at: now, samples: m.samples.Load()}
}

// noteAlteredLocked notes that a series of a metric is dropped, refused or rewritten.
func (l *Ledger) noteAlteredLocked(m *metric) {
	l.total.alteredUntil = l.slice + lifetime
	if m != unlisted {
		m.alteredUntil = l.total.alteredUntil
	}
}
