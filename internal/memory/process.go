package memory

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// MinLimit is the least that the guard can work in.
const MinLimit = 128 << 20

const (
	measureEvery = 100 * time.Millisecond
	// staleAfter is how old the collector's last figure may be while memory is scarce.
	staleAfter = 5 * time.Second
	// runtimePercent is how much of the limit may be resident before the collector works harder.
	runtimePercent = 94
	// programBytes stands for the binary's pages, where they can't be measured.
	programBytes = 32 << 20
)

// Process measures the memory of this process, and steers the Go runtime by it.
type Process struct {
	limit  int64
	budget atomic.Pointer[Budget]

	// ceiling is GOMEMLIMIT. gcPercent is the one in force, or 0 if GOGC has set it.
	ceiling   int64
	gcPercent int
	heap      heap
	// last is the first measurement after the last collection, and accounts their sum then.
	last     measurement
	accounts int64
	// gaps is the least that they came to before the last collection, and since. The rest of them gets used again.
	gaps [2]int64
}

// LimitProcess keeps the Go runtime below limit for as long as the process lives.
// A lower GOMEMLIMIT, and any GOGC, win.
func LimitProcess(limit int64) *Process {
	p := &Process{limit: max(limit, MinLimit), ceiling: debug.SetMemoryLimit(-1)}
	if os.Getenv("GOGC") == "" {
		p.gcPercent = 100
	}
	p.steer(measure())
	go func() {
		for range time.Tick(measureEvery) {
			m := measure()
			p.steer(m)
			if b := p.budget.Load(); b != nil {
				p.calibrate(b, m)
			}
		}
	}()
	return p
}

// Calibrate makes b follow the measurements from now on.
func (p *Process) Calibrate(b *Budget) { p.budget.Store(b) }

func (p *Process) steer(m measurement) {
	debug.SetMemoryLimit(min(p.ceiling, max(p.limit/100*runtimePercent-m.outside, p.limit/2)))
	p.heap.note(m)
	if next := p.heap.gcPercent(); p.gcPercent != 0 && next != p.gcPercent {
		p.gcPercent = next
		debug.SetGCPercent(next)
	}
}

// calibrate takes for in use what the last collection left, and what the accounts have
// gained since. It is never more than is resident.
func (p *Process) calibrate(b *Budget, m measurement) {
	accounts := b.used.Load()
	if m.collections != p.last.collections {
		p.last, p.accounts, p.gaps = m, accounts, [2]int64{p.gaps[1], m.gaps}
	}
	p.gaps[1] = min(p.gaps[1], m.gaps)
	b.calibrate(min(m.resident, m.live+m.overhead+min(p.gaps[0], p.gaps[1])+accounts-p.accounts), accounts)
	if b.freeUpTo(ampleUpTo) < 0 && m.at.Sub(p.last.at) > staleAfter {
		runtime.GC() // a quiet guard would go on counting requests that have long ended
	}
}

// measurement is in bytes.
type measurement struct {
	at          time.Time
	collections int64
	// live is the heap that the last collection left, and pointers the part that it had to scan.
	live, pointers int64
	// gaps lie between the heap's objects. overhead is what is not heap: stacks, the runtime's tables, and outside.
	gaps, overhead int64
	// outside is what the Go runtime doesn't count: mostly the pages of the binary.
	outside  int64
	resident int64
	// collecting and working are the CPU seconds of the collector and of all else, up to the last collection.
	collecting, working float64
}

func measure() measurement {
	samples := []metrics.Sample{
		{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/cpu/classes/gc/total:cpu-seconds"}, {Name: "/cpu/classes/user:cpu-seconds"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	m := measurement{at: time.Now(), collections: value(0), live: value(1), pointers: value(2), gaps: value(7)}
	m.collecting, m.working = samples[8].Value.Float64(), samples[9].Value.Float64()
	mapped := value(3) - value(4)
	m.resident, m.outside = mapped+programBytes, programBytes

	var size, resident, ofFiles int64
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(statm), &size, &resident, &ofFiles); err == nil {
			page := int64(os.Getpagesize())
			m.resident, m.outside = resident*page, max(ofFiles*page, resident*page-mapped)
		}
	}
	m.overhead = mapped - value(5) - value(6) - m.gaps + m.outside
	return m
}
