package server

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	minMemoryLimit      = 128 << 20
	fallbackMemoryLimit = 2 << 30
	// programSize is what is resident but not the Go runtime's to count: mostly the binary's pages.
	programSize = 32 << 20
	// The heap is mostly tables that stay, so it may grow by little between collections:
	// a twelfth, or for a small heap, which would otherwise be collected all the time, minGrowth.
	minGCPercent = 8
	minGrowth    = 8 << 20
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
		go followHeap()
	}
}

func followHeap() {
	live, percent := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 100
	for range time.Tick(100 * time.Millisecond) {
		metrics.Read(live)
		if next := gcPercentFor(live[0].Value.Uint64()); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}

func gcPercentFor(liveBytes uint64) int {
	return int(max(100*minGrowth/max(liveBytes, minGrowth), minGCPercent))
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
