// Package analyze reports on scrape bodies with exact figures, as a guard with
// no state would after one scrape of each.
package analyze

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// progressEvery is how many series go by between reports of progress.
const progressEvery = 1 << 13

// Options say how to read the bodies.
type Options struct {
	Rules  *policy.Rules
	Tenant string
	// Labels are a target's. As in Prometheus, a scraped label of the same name
	// becomes exported_<name>.
	Labels        series.Labels
	ReplicaLabels []string
	// Metric, unless "", is the one whose labels are described in detail.
	Metric string
	// Progress hears what is being done, and how far along that is.
	Progress func(work string, percent int)
}

// Analysis holds the figures of some bodies.
type Analysis struct {
	opts    Options
	hasher  series.Hasher
	planner *policy.Planner

	offered idtable.Table
	// repeated counts the lines whose series had come before.
	repeated int
	census   census
	detail   detail
	// rules is nil if the tenant has none.
	rules *rules

	labels  series.Labels
	replica series.Labels // what was taken out of labels
	plan    policy.Plan
}

// Run analyses bodies together. A series that is in several counts once.
func Run(opts Options, bodies ...fetch.Body) (*Analysis, error) {
	a := &Analysis{opts: opts, hasher: series.NewHasher(0), planner: opts.Rules.For(opts.Tenant)}
	a.census.metrics = map[string]*metric{}
	a.detail.labels = map[string]*labelDetail{}
	if len(a.planner.Rules()) > 0 {
		a.rules = newRules(a)
	}
	for _, body := range bodies {
		samples := 0
		for line := range scrape.Lines(body.Text) {
			if err := a.offer(line); err != nil {
				return nil, fmt.Errorf("%s:%d: %w", body.Name, line.Number, err)
			}
			if samples++; samples%progressEvery == 0 {
				opts.Progress("analysing "+body.Name, 100*line.End/len(body.Text))
			}
		}
		if samples == 0 && strings.Contains(strings.TrimSpace(body.Text), "\r") && !strings.Contains(body.Text, "\n") {
			return nil, fmt.Errorf("%s: its lines end in CR alone; save it with LF or CRLF", body.Name)
		} else if samples == 0 {
			return nil, fmt.Errorf("%s: holds no series", body.Name)
		}
	}
	if a.rules == nil {
		return a, nil
	}
	return a, a.rules.apply()
}

// read puts a line's series into a.labels, as a guard's rules would be shown it.
func (a *Analysis) read(line scrape.Line) error {
	ls, err := line.Labels(a.labels)
	if err != nil {
		return err
	}
	if len(a.opts.Labels) > 0 {
		ls = scrape.WithTargetLabels(ls, a.opts.Labels)
	}
	isReplica := func(l series.Label) bool { return slices.Contains(a.opts.ReplicaLabels, l.Name) }
	a.replica = slices.DeleteFunc(append(a.replica[:0], ls...), func(l series.Label) bool { return !isReplica(l) })
	a.labels = slices.DeleteFunc(ls, isReplica)
	for i := range a.labels {
		a.labels[i].Term = a.hasher.TermOf(&a.labels[i])
	}
	return nil
}

func (a *Analysis) offer(line scrape.Line) error {
	if err := a.read(line); err != nil {
		return err
	}
	id := a.hasher.ID(a.labels)
	if a.offered.Put(id.Mixed(), 1) != 0 {
		a.repeated++
		return nil
	}
	plan := &a.plan
	a.planner.PlanWithReplica(a.labels, a.replica, plan)

	// A renamed series is listed under its new name.
	name := a.labels.Metric()
	if plan.DroppedBy == nil {
		name = plan.Labels.Metric()
	}
	m := a.census.count(a.hasher, name, a.labels)
	if name == a.opts.Metric {
		a.detail.count(id, a.labels, plan)
	}

	if a.rules == nil {
		m.forwarded++
	} else {
		a.rules.enqueue(waiting{line, m}, plan)
	}
	return nil
}
