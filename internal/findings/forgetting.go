package findings

import (
	"hash/crc32"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
)

// When the rewrites change, any label value may be one that they now hide. A
// finding then keeps only checksums of the values in its rule, and takes back
// each one that the tracker is shown again.

func checksum(value string) uint32 { return crc32.ChecksumIEEE([]byte(value)) }

func (m *matcher) forget() {
	for _, value := range m.Values {
		m.Awaited = append(m.Awaited, checksum(value))
	}
	m.Values = nil
}

func (m *matcher) recall(l *cardinality.SampledLabel) {
	for _, text := range l.Texts {
		if at := slices.Index(m.Awaited, checksum(text)); at >= 0 && isUsable(text) {
			m.Values, m.Awaited = union(m.Values, []string{text}), slices.Delete(m.Awaited, at, at+1)
		}
	}
}

func isHidden(l *cardinality.SampledLabel) bool {
	return !l.Forgotten && !slices.ContainsFunc(l.Texts, isUsable)
}

func (f *finding) matchers() []*matcher {
	all := []*matcher{&f.Kept}
	for i := range f.Scope {
		all = append(all, &f.Scope[i])
	}
	return all
}

func (f *finding) forgetValues() {
	for _, m := range f.matchers() {
		m.forget()
	}
	for _, m := range f.Members {
		m.Checked = 0
	}
	if n := f.Names; n != nil {
		n.AwaitsJob = n.AwaitsJob || n.isShapeless() && n.Job != ""
		n.Job, n.Namespace = "", ""
	}
	if f.missesValues() {
		f.Waiting = slice
	}
	f.Examples, f.rule = map[string][]string{}, ""
}

func (f *finding) missesValues() bool {
	return f.Names != nil && f.Names.AwaitsJob && f.Names.Job == "" ||
		slices.ContainsFunc(f.matchers(), func(m *matcher) bool { return len(m.Awaited) > 0 })
}

// recallValues takes back the values that have been seen again, and in the end gives up on the others.
func (f *finding) recallValues(t *cardinality.Tracker) {
	budget := seriesPerStep
	for metric := range f.Members {
		if budget <= 0 || !f.missesValues() {
			break
		}
		d := diagnosis{sample: t.Sample(metric)}
		budget -= len(d.sample.Series)
		for _, m := range f.matchers() {
			if l := d.label(m.Label); l != nil {
				m.recall(l)
			}
		}
		f.Scope = slices.DeleteFunc(f.Scope, func(m matcher) bool {
			l := d.label(m.Label)
			return len(m.Values) == 0 && l != nil && isHidden(l)
		})
	}
	if f.Waiting, f.rule = f.Waiting-1, ""; f.Waiting > 0 && f.missesValues() {
		return
	}
	for _, m := range f.matchers() {
		m.Awaited = nil
	}
	if f.Waiting = 0; f.Names != nil {
		f.Names.AwaitsJob = false
	}
}

// awaitsValues is true while a rule would be wider than it should be.
func (f *finding) awaitsValues() bool {
	return f.Waiting > 0 || slices.ContainsFunc(f.Scope, func(m matcher) bool { return len(m.Values) == 0 })
}
