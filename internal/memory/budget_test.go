package memory_test

import (
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
)

func TestWhateverFillsTheBudgetGoesWithoutFirst(t *testing.T) {
	const limit = 1_000_000
	budget := memory.NewBudget(limit)
	flood, quiet := budget.NewAccount(memory.Merging), budget.NewAccount(memory.Series)
	for flood.Take(100) {
	}
	if used := flood.Used(); used < limit*4/5 || used >= limit {
		t.Errorf("the flood stopped at %d of %d", used, limit)
	}
	if !quiet.Take(10_000) || !flood.HasRoomFor(1000, 100) {
		t.Error("a small claimant finds no room")
	}
	if quiet.HasSpareRoom(100) {
		t.Error("a cache finds room in scarce memory")
	}
	flood.Close()
	if budget.Used() != 10_000 || budget.UsedBy(memory.Merging) != 0 {
		t.Errorf("after the flood %d bytes are in use", budget.Used())
	}
}
