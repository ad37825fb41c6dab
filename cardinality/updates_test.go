package cardinality

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPassingOverLowRanksChangesNoRegister(t *testing.T) {
	for _, precision := range []uint8{MinPrecision, labelPrecision} {
		random := rand.New(rand.NewPCG(uint64(precision), 1))
		plain, skipping, us := HyperLogLog{precision: precision}, HyperLogLog{precision: precision}, new(updates)
		for count := 1; count <= 1<<22; count++ {
			entry := entryOf(random.Uint64())
			plain.add(entry)
			if us.add(&skipping, entry); count&(count-1) != 0 {
				continue
			}
			if us.flush(); !slices.Equal(plain.cells, skipping.cells) {
				t.Fatalf("precision %d: the registers differ after %d entries", precision, count)
			}
		}
		if skipping.mayRise(1 << (31 - precision - 5)) {
			t.Errorf("precision %d: a rank of 6 is still looked at, with a floor of %b", precision, skipping.floor)
		}
	}
}
