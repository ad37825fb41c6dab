// Package throttle keeps a fault that repeats with every request from flooding the log.
package throttle

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"
)

const interval = 10 * time.Second

// Log writes each message at most once in ten seconds, and says how many it left out.
// It is safe for concurrent use.
type Log struct {
	logger *slog.Logger

	mu       sync.Mutex
	messages map[string]history
}

type history struct {
	written time.Time
	skipped int
}

// NewLog returns a Log that writes to logger.
func NewLog(logger *slog.Logger) *Log {
	return &Log{logger: logger, messages: map[string]history{}}
}

// Warn logs a warning. The message must be a constant, since each one is remembered.
func (l *Log) Warn(now time.Time, message string, attrs ...any) {
	l.mu.Lock()
	h := l.messages[message]
	due := now.Sub(h.written) >= interval
	if due {
		l.messages[message] = history{written: now}
	} else {
		l.messages[message] = history{written: h.written, skipped: h.skipped + 1}
	}
	l.mu.Unlock()

	if !due {
		return
	}
	if h.skipped > 0 {
		attrs = append(attrs, "not_logged", h.skipped)
	}
	// Logger.Warn would name this file as the source.
	var caller [1]uintptr
	runtime.Callers(2, caller[:])
	record := slog.NewRecord(now, slog.LevelWarn, message, caller[0])
	record.Add(attrs...)
	if ctx := context.Background(); l.logger.Enabled(ctx, record.Level) {
		_ = l.logger.Handler().Handle(ctx, record)
	}
}
