package terminal

import (
	"fmt"
	"io"
	"os"
	"time"
)

const (
	// progressDelay keeps quick work silent.
	progressDelay    = 500 * time.Millisecond
	progressInterval = 100 * time.Millisecond
	// progressLength fits a narrow terminal, since a line that wraps can't be overwritten.
	progressLength = 60
	eraseLine      = "\r\x1b[K"
)

// Progress is one line that is overwritten while long work goes on.
type Progress struct {
	out   io.Writer // nil shows nothing
	now   func() time.Time
	next  time.Time
	shown bool
}

// NewProgress returns a progress line, which shows only if f is a terminal.
func NewProgress(f *os.File, now func() time.Time) *Progress {
	p := &Progress{now: now, next: now().Add(progressDelay)}
	if isInteractive(f) {
		p.out = f
	}
	return p
}

// Show may be called as often as is convenient.
func (p *Progress) Show(format string, args ...any) {
	if p.out == nil || p.now().Before(p.next) {
		return
	}
	p.next, p.shown = p.now().Add(progressInterval), true
	fmt.Fprint(p.out, eraseLine, Shorten(Escape(fmt.Sprintf(format, args...)), progressLength))
}

// Clear takes the line away.
func (p *Progress) Clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(p.out, eraseLine)
	}
}
