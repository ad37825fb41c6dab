package server

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const fallbackMemoryLimit = 2 << 30

func defaultMemoryLimit() int64 {
	if limit, err := memlimit.FromCgroup(); err == nil && limit > 0 && limit < math.MaxInt64 {
		return int64(limit)
	}
	return fallbackMemoryLimit
}

// trafficShares divides the most that traffic may use, a quarter of the memory limit.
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
