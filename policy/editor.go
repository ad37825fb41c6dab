package policy

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// maxKeptLabels is far more than a real series has.
const maxKeptLabels = 128

// editor changes a sorted label set, and copies it only once something changes.
type editor struct {
	labels series.Labels
	copied bool
	// fixed names a label that stays as it is.
	fixed string
	// added names the labels that were set, oldest first. Prometheus visits them
	// last and in that order, which decides between labels mapped to one name.
	added []string

	buffer, snapshot series.Labels
}

func (e *editor) start(ls series.Labels, fixed string) {
	e.labels, e.fixed, e.copied, e.added = ls, fixed, false, e.added[:0]
}

// keepOnly removes all labels but the named ones.
func (e *editor) keepOnly(names []string) {
	kept := e.buffer[:0]
	for _, l := range e.labels {
		if l.Name == e.fixed || slices.Contains(names, l.Name) {
			kept = append(kept, l)
		}
	}
	e.labels, e.buffer, e.copied = kept, kept, true
}

// set sets a label, or removes it if the value is empty.
func (e *editor) set(name, value string) {
	if name == e.fixed && name != "" {
		return
	}
	if at := slices.Index(e.added, name); at < 0 && value != "" {
		e.added = append(e.added, name)
	} else if at >= 0 && value == "" {
		e.added = slices.Delete(e.added, at, at+1)
	}
	i := slices.IndexFunc(e.labels, func(l series.Label) bool { return l.Name == name })
	if i < 0 && value == "" || i >= 0 && e.labels[i].Value == value {
		return
	}
	if !e.copied {
		e.labels, e.copied = append(e.buffer[:0], e.labels...), true
	}
	switch label := (series.Label{Name: name, Value: value}); {
	case value == "":
		e.labels = slices.Delete(e.labels, i, i+1)
	case i >= 0:
		e.labels[i] = label
	default:
		for i = len(e.labels); i > 0 && e.labels[i-1].Name > name; {
			i--
		}
		e.labels = slices.Insert(e.labels, i, label)
	}
	e.buffer = e.labels
}

// inVisitingOrder returns a copy of the labels that later edits don't disturb.
func (e *editor) inVisitingOrder() series.Labels {
	e.snapshot = e.snapshot[:0]
	for _, l := range e.labels {
		if !slices.Contains(e.added, l.Name) {
			e.snapshot = append(e.snapshot, l)
		}
	}
	for _, name := range e.added {
		e.snapshot = append(e.snapshot, series.Label{Name: name, Value: e.labels.Get(name)})
	}
	return e.snapshot
}

func (e *editor) differsFrom(ls series.Labels) bool {
	return e.copied && !slices.EqualFunc(e.labels, ls, func(a, b series.Label) bool {
		return a.Name == b.Name && a.Value == b.Value
	})
}

// release lets go of the borrowed strings. An idle planner would otherwise keep
// a whole request's buffer alive.
func (e *editor) release() {
	wipe := func(ls series.Labels) series.Labels {
		if cap(ls) > maxKeptLabels {
			return nil
		}
		clear(ls[:cap(ls)])
		return ls
	}
	e.labels, e.buffer, e.snapshot = nil, wipe(e.buffer), wipe(e.snapshot)
}
