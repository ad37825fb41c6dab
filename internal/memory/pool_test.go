package memory

import "testing"

func flood(a *Account, p Priority) {
	for a.HasRoomAt(p, 10) {
		a.Force(10)
	}
}

func TestAFloodLeavesRoomForHigherPrioritiesAndOtherTenants(t *testing.T) {
	pool := NewPool(12_000)
	first, second := pool.NewAccount(), pool.NewAccount()
	for _, step := range []struct {
		priority Priority
		want     int64
	}{{Low, 8000}, {Medium, 9600}, {High, 10_500}} {
		if flood(first, step.priority); first.Used() != step.want {
			t.Errorf("a flood took %d bytes, want %d", first.Used(), step.want)
		}
	}
	if first.Take(10) || !second.Take(1000) {
		t.Error("want the flooding tenant refused, and the next one served")
	}
	if first.Close(); pool.Used() != 1000 {
		t.Errorf("the pool has %d bytes taken after Close, want 1000", pool.Used())
	}
}

func TestAFloodOfTenantsLeavesRoomForHighPriority(t *testing.T) {
	pool := NewPool(100_000)
	for range 1000 {
		flood(pool.NewAccount(), Low)
	}
	if free := pool.Size() - pool.Used(); free != 10_000 {
		t.Errorf("%d bytes are free, want a tenth", free)
	}
}
