// Package pace keeps long jobs from holding up writes.
package pace

import (
	"sync/atomic"
	"time"
)

const (
	longestRun = time.Millisecond
	rest       = 100 * time.Microsecond
)

var (
	start = time.Now()
	// restedAt is the time since start at which a job last went on.
	restedAt atomic.Int64
)

// Yield lets waiting requests run, about once a millisecond. Call it between the
// steps of a job, with no lock held that a write needs. It sleeps, since after
// runtime.Gosched the scheduler would resume the job without looking at the network.
func Yield() {
	if time.Since(start)-time.Duration(restedAt.Load()) > longestRun {
		time.Sleep(rest)
		restedAt.Store(int64(time.Since(start)))
	}
}
