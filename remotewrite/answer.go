package remotewrite

import (
	"net/http"
	"strconv"
	"time"
)

// Answer is what a receiver said to a write, in the form to relay to a sender.
type Answer struct {
	Status     int
	Body       []byte
	RetryAfter string
	// RetryIn is the wait that RetryAfter asks for, or zero.
	RetryIn time.Duration
	// Written is what a 2.0 receiver says that it wrote. For 1.0, which doesn't
	// say, it is everything after a success and nothing otherwise.
	Written Counts
}

// OK reports whether the write was accepted.
func (a Answer) OK() bool { return a.Status/100 == 2 }

// Retryable reports whether the same write may succeed later.
func (a Answer) Retryable() bool { return a.Status/100 == 5 || a.Status == http.StatusTooManyRequests }

// Unauthorized reports whether the credentials were refused.
func (a Answer) Unauthorized() bool {
	return a.Status == http.StatusUnauthorized || a.Status == http.StatusForbidden
}

// retryIn reads a number of seconds, or a time, which counts by the receiver's clock if it gives its date.
func retryIn(retryAfter, date string, now func() time.Time) time.Duration {
	if retryAfter == "" {
		return 0
	}
	if seconds, err := strconv.ParseFloat(retryAfter, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	until, err := http.ParseTime(retryAfter)
	if err != nil {
		return 0
	}
	from, err := http.ParseTime(date)
	if err != nil {
		from = now()
	}
	return max(0, until.Sub(from))
}

const (
	samplesWritten    = "X-Prometheus-Remote-Write-Samples-Written"
	histogramsWritten = "X-Prometheus-Remote-Write-Histograms-Written"
	exemplarsWritten  = "X-Prometheus-Remote-Write-Exemplars-Written"
)

// SetHeaders states the counts as written, in the headers of a 2.0 answer.
func (c Counts) SetHeaders(h http.Header) {
	h.Set(samplesWritten, strconv.Itoa(c.Samples))
	h.Set(histogramsWritten, strconv.Itoa(c.Histograms))
	h.Set(exemplarsWritten, strconv.Itoa(c.Exemplars))
}

// writtenIn reads the headers of a 2.0 answer, and reports whether it has any.
func writtenIn(h http.Header) (c Counts, stated bool) {
	read := func(name string) int {
		text := h.Get(name)
		if text == "" {
			return 0
		}
		stated = true
		count, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return 0
		}
		return int(count)
	}
	c = Counts{read(samplesWritten), read(histogramsWritten), read(exemplarsWritten)}
	return c, stated
}
