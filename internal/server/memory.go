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
	// usualPointerBytes is how much of the heap may hold pointers before collecting it is costly.
	usualPointerBytes = 32 << 20
	minGrowth         = 8 << 20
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
	heap, percent := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}, 100
	for range time.Tick(100 * time.Millisecond) {
		metrics.Read(heap)
		if next := gcPercentFor(heap[0].Value.Uint64(), heap[1].Value.Uint64()); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercentFor says how much the heap may grow between collections. It is mostly tables
// that stay, so a twenty-fifth will do. But a small heap would then be collected all the
// time, and one with many pointers, as that of a thousand tenants, takes long to collect.
func gcPercentFor(liveBytes, pointerBytes uint64) int {
	live := max(int(liveBytes), minGrowth)
	forPointers := (min(int(pointerBytes), live) - usualPointerBytes) / 2
	return max(4, 100*max(minGrowth, forPointers)/live)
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
