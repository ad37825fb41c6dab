// Package window divides --window, the time for which a silent series is still
// counted, into the units in which all other packages measure a tenant's time.
package window

import "time"

// A window is 4 slices of 10 ticks. By default it is 20 minutes, so a slice is 5
// minutes and a tick 30 seconds.
const (
	TicksPerSlice   = 10
	SlicesPerWindow = 4
	TicksPerWindow  = TicksPerSlice * SlicesPerWindow
)

// Tick returns the length of a tick in a window of that length.
func Tick(window time.Duration) time.Duration { return window / TicksPerWindow }

// Slice returns the length of a slice in a window of that length.
func Slice(window time.Duration) time.Duration { return window / SlicesPerWindow }

// SliceOf returns the number of the slice that a tick is in.
func SliceOf(tick uint64) uint64 { return tick / TicksPerSlice }
