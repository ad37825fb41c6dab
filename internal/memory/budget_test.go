package memory

import (
	"runtime"
	"testing"
)

const limit = 256 << 20

// flood takes all that an account can get.
func flood(a *Account) {
	for a.Take(4096) {
		continue
	}
}

func percent(b *Budget) int64 { return (100*b.Used() + b.Limit()/2) / b.Limit() }

func TestWhateverFilledTheMemoryGoesWithoutFirst(t *testing.T) {
	b := NewBudget(limit)
	steady, explosion := b.NewAccount(Series), b.NewAccount(Merging)
	steady.Force(limit / 10)
	if flood(explosion); percent(b) != 80 {
		t.Fatalf("a flood stops at %d%%, want 80%%", percent(b))
	}
	if !steady.Take(limit/100) || !explosion.HasRoomFor(0, 4096) || !b.HasRoomForTenant(16<<10) {
		t.Error("there is no room for another part, another metric or another tenant")
	}
	if explosion.Close(); !b.NewAccount(Sketches).Take(limit / 2) {
		t.Error("what was given back can't be had again")
	}
}

func TestManyFloodsLeaveTheFloors(t *testing.T) {
	b := NewBudget(limit)
	for range 5000 {
		flood(b.NewAccount(Series))
	}
	if percent(b) > fullAt+1 || !b.NewAccount(Merging).Take(4096) {
		t.Errorf("%d%% are in use, and another part has no room", percent(b))
	}
	if room := b.RoomForRequests(false); room < limit/20 || b.Used()+b.RoomForRequests(true) > limit {
		t.Errorf("requests have %d bytes", room)
	}
}

func TestABurstOfRequestsLeavesBudgetsInUseTheirRoom(t *testing.T) {
	b := NewBudget(limit)
	series := b.NewAccount(Series)
	flood(series)
	b.calibrate(limit/100*93, series.Used())
	if series.HasRoom(16) || !series.HasPromisedRoom(16) || !b.NewAccount(Series).HasRoom(16) {
		t.Fatal("only the flood should go without")
	}
	for series.HasPromisedRoom(4096) {
		series.Force(4096)
		b.calibrate(b.Used(), series.Used())
	}
	if percent(b) != 95 {
		t.Errorf("the reserve ends at %d%%, want 95%%", percent(b))
	}
}

func TestCachesGiveWayBeforeAnySeriesDoes(t *testing.T) {
	b := NewBudget(limit)
	for cache := b.NewAccount(Cache); cache.HasSpareRoom(4096); {
		cache.Force(4096)
	}
	if percent(b) != sparePercent {
		t.Errorf("a cache grows to %d%%", percent(b))
	}
}

func TestTheBudgetFollowsTheHeapWhateverTheAccountsSay(t *testing.T) {
	const size = 64 << 20
	for _, charged := range []int{0, size, 4 * size} {
		p, b := new(Process), NewBudget(1<<30)
		runtime.GC()
		// The race detector's shadow of the table is resident too, outside the Go runtime.
		usedByRuntime := func() int64 {
			m := measure()
			p.calibrate(b, m)
			return b.Used() - m.outside
		}
		before := usedByRuntime()

		table := make([]byte, size)
		for i := range table {
			table[i] = 1
		}
		b.NewAccount(Series).Force(charged)
		runtime.GC()
		if grown := usedByRuntime() - before; grown < size*9/10 || grown > size*11/10 {
			t.Errorf("with %d MiB charged for %d MiB, the budget grew by %d MiB", charged>>20, size>>20, grown>>20)
		}
		runtime.KeepAlive(table)
	}
}
