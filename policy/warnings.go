package policy

import (
	"fmt"
	"time"
)

// Warning is an entry that loads, but has no effect.
type Warning struct {
	File string
	Line int
	Text string
}

func (w Warning) String() string { return fmt.Sprintf("%s:%d: warning: %s", w.File, w.Line, w.Text) }

func (p position) warnf(format string, args ...any) Warning {
	return Warning{File: p.file, Line: p.line, Text: fmt.Sprintf(format, args...)}
}

// Warnings lists the entries that have expired by now.
func (r *Rules) Warnings(now time.Time) (warnings []Warning) {
	for _, e := range r.expiries {
		if e.expired(now) {
			warnings = append(warnings, e.at.warnf("%s expired at %s, and is ignored", e.what, e.Expires.Format(time.RFC3339)))
		}
	}
	return warnings
}
