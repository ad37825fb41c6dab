package guard

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
)

const (
	historyPoints = 3 * window.TicksPerWindow
	// maxTraces bounds the work of a tick when metric names explode. The largest metrics are kept.
	maxTraces = 5000

	traceBytes  = 96
	changeBytes = 32
)

// history is the recent past of a tenant's totals and metrics, for the plots.
type history struct {
	account *memory.Account
	mu      sync.Mutex
	past    past
}

type past struct {
	// Times has the time of each point. The last is point number Points-1.
	Times   []time.Time      `json:"times"`
	Points  int              `json:"points"`
	Total   trace            `json:"total"`
	Metrics map[string]trace `json:"metrics"`
}

// trace holds only the points at which a curve changed, since most metrics never do.
type trace []change

type change struct {
	Point     int `json:"p"`
	Offered   int `json:"o"`
	Forwarded int `json:"f"`
}

func (t trace) last() change {
	if len(t) == 0 {
		return change{}
	}
	return t[len(t)-1]
}

// with returns the trace with one more point, and without what is older than first.
func (t trace) with(c change, first int) trace {
	for len(t) > 1 && t[1].Point <= first {
		t = t[1:]
	}
	if last := t.last(); last.Offered != c.Offered || last.Forwarded != c.Forwarded {
		return append(t, c)
	}
	return t
}

// add takes a point. While the totals stand still, it looks at the metrics only once a slice.
func (h *history) add(now time.Time, total report.Metric, allMetrics func() []report.Metric) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &h.past
	if p.Times = append(p.Times, now); len(p.Times) > historyPoints {
		p.Times = p.Times[1:]
	}
	point := p.Points
	p.Points++
	first := p.Points - len(p.Times)
	p.Total = p.Total.with(change{point, total.OfferedSeries, total.ForwardedSeries}, first)

	if p.Total.last().Point != point && point%window.TicksPerSlice != 0 {
		return
	}

	metrics := allMetrics()
	if p.Metrics == nil {
		p.Metrics = map[string]trace{}
	}
	listed := make(map[string]bool, min(len(metrics), maxTraces))
	for _, m := range metrics[:min(len(metrics), maxTraces)] {
		listed[m.Name] = true
		h.extendLocked(m.Name, change{point, m.OfferedSeries, m.ForwardedSeries}, first)
	}
	for name := range p.Metrics {
		if !listed[name] {
			h.extendLocked(name, change{Point: point}, first)
		}
	}
}

func traceSize(name string, t trace) int {
	if len(t) == 0 {
		return 0
	}
	return traceBytes + len(name) + changeBytes*len(t)
}

func (h *history) extendLocked(name string, c change, first int) {
	old := h.past.Metrics[name]
	t := old.with(c, first)
	growth := traceSize(name, t) - traceSize(name, old)
	switch ended := t.last().Offered+t.last().Forwarded == 0; {
	case ended && t.last().Point <= first, growth > 0 && !h.account.HasSpareRoom(growth):
		delete(h.past.Metrics, name)
		h.account.Give(traceSize(name, old))
	case growth != 0 || t.last() != old.last():
		h.past.Metrics[name] = t
		h.account.Force(growth)
	}
}

// curve adds up traces.
func (p *past) curve(name string, traces ...trace) report.Curve {
	c := report.Curve{Name: name, Offered: make([]int, len(p.Times)), Forwarded: make([]int, len(p.Times))}
	first := p.Points - len(p.Times)
	for _, t := range traces {
		var now change
		for i := range p.Times {
			for len(t) > 0 && t[0].Point <= first+i {
				now, t = t[0], t[1:]
			}
			c.Offered[i] += now.Offered
			c.Forwarded[i] += now.Forwarded
		}
	}
	return c
}

// growth is what a metric has gained within the last window, since it was first met.
func (p *past) growth(t trace) int {
	for len(t) > 1 && t[1].Point <= p.Points-window.TicksPerWindow {
		t = t[1:]
	}
	return t.last().Offered - t[0].Offered
}

func (h *history) report(q report.Query, open []report.Finding) report.History {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &h.past
	out := report.History{Times: slices.Clone(p.Times), Total: p.curve("", p.Total)}

	type ranked struct {
		name         string
		size, growth int
	}
	var all []ranked
	for name, t := range p.Metrics {
		if matchesSearch(name, q.Search) {
			all = append(all, ranked{name, t.last().Offered, p.growth(t)})
		}
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Or(b.size-a.size, cmp.Compare(a.name, b.name)) })
	largest, rest := head(all, q.Limit), all[len(head(all, q.Limit)):]
	rest = slices.DeleteFunc(rest, func(r ranked) bool { return r.growth <= 0 })
	slices.SortStableFunc(rest, func(a, b ranked) int { return b.growth - a.growth })
	for _, r := range slices.Concat(largest, head(rest, q.Limit)) {
		out.Metrics = append(out.Metrics, p.curve(r.name, p.Metrics[r.name]))
	}

	for _, f := range head(open, q.Limit) {
		traces := make([]trace, len(f.Metrics))
		for i, name := range f.Metrics {
			traces[i] = p.Metrics[name]
		}
		out.Findings = append(out.Findings, p.curve(f.ID, traces...))
	}
	return out
}

func (h *history) marshal() ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return json.Marshal(h.past)
}

func (h *history) load(data []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := json.Unmarshal(data, &h.past); err != nil {
		h.past = past{}
		return err
	}
	for name, t := range h.past.Metrics {
		if len(t) == 0 {
			delete(h.past.Metrics, name)
		}
		h.account.Force(traceSize(name, t))
	}
	return nil
}
