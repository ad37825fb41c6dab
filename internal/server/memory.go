package server

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	minMemoryLimit      = 128 << 20
	fallbackMemoryLimit = 2 << 30
	// programSize is what is resident but not the Go runtime's to count: mostly the binary's pages.
	programSize = 32 << 20
	// The heap is mostly tables without pointers, so frequent collections cost little.
	gcPercent = 10
)

func defaultMemoryLimit() int64 {
	if limit, err := memlimit.FromCgroup(); err == nil && limit > 0 && limit < math.MaxInt64 {
		return int64(limit)
	}
	return fallbackMemoryLimit
}

// LimitRuntime tells the Go runtime to stay below limit. It affects the whole
// process, so Run leaves it to the command. A lower GOMEMLIMIT, and any GOGC, win.
func LimitRuntime(limit int64) {
	limit = max(limit, minMemoryLimit)
	debug.SetMemoryLimit(min(limit-max(limit/10, programSize), debug.SetMemoryLimit(-1)))
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

// trafficShares divides the quarter of the memory limit that traffic may use.
type trafficShares struct {
	// connections is the most that the write listener keeps open.
	connections int
	// requests is the bytes for requests in flight.
	requests int64
}

const connectionCost = 32 << 10

func shareTraffic(memoryLimit int64) trafficShares {
	traffic := memoryLimit / 4
	return trafficShares{connections: int(traffic / 4 / connectionCost), requests: traffic - traffic/4}
}
