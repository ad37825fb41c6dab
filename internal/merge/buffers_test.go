package merge_test

import (
	"testing"

	"github.com/cardguard/cardguard/internal/merge"
)

func TestAFewSamplesNeverGetALargeBuffer(t *testing.T) {
	for range 10 {
		merge.Recycle(merge.Grow(nil, 50_000))
		if got := cap(merge.Grow(nil, 3)); got < 3 || got > 8 {
			t.Fatalf("3 samples got room for %d", got)
		}
	}
}
