package series

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// Ids are stored, and shared between guards. A change here needs a new state format.
func TestHashesNeverChange(t *testing.T) {
	h := NewHasher(42)
	const text = "the quick brown fox jumps over the lazy dog, twice"
	var got []uint64
	for _, length := range []int{0, 1, 3, 4, 7, 8, 16, 17, 32, 33, 50} {
		got = append(got, h.Text(text[:length]))
	}
	ls := FromStrings("__name__", "up", "job", "api")
	got = append(got, h.Term("job", "api"), uint64(h.ID(ls)), h.ID(ls).Mixed(), uint64(Hasher{}.ID(ls)),
		h.EditID(&Edit{Remove: []string{"user"}, Set: ls[1:]}))
	want := []uint64{
		0x0cde77e85b25110f, 0x7a85e97153310080, 0x4517275563e7b216, 0x9a558c4530dea27c,
		0x89e7bad2f5e9bfeb, 0x72d27948a71fb0d3, 0xc15ec9ba9e6a7aac, 0xaccb3d582a5b6372,
		0x2bb60e965b332053, 0xf219ea87f162ef7d, 0x70a92b55aa32e110, 0x312472d8e6f9efae,
		0x884b753dc78fe975, 0x0c02fbcc299fccef, 0x8d916d7318b46066, 0xe3e30d34f8233f0f,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestIDsIgnoreOrderAndSubtract(t *testing.T) {
	h := NewHasher(1)
	ls := FromStrings("__name__", "up", "a", "1", "b", "2")
	if reversed := (Labels{ls[2], ls[1], ls[0]}); h.ID(reversed) != h.ID(ls) {
		t.Error("the order matters")
	}
	if h.ID(ls)-ID(h.Term("b", "2")) != h.ID(ls[:2]) {
		t.Error("a term can't be taken out")
	}
	if h.Seed() != 1 || NewHasher(2).ID(ls) == h.ID(ls) {
		t.Error("the seed has no effect")
	}
	if cached := (Label{Name: "a", Value: "1", Term: 99}); h.TermOf(&cached) != 99 {
		t.Error("a cached term is not used")
	}
}

// lookalikes returns the ids of distinct series that differ as little as can be.
func lookalikes(h Hasher) (ids []ID) {
	add := func(namesAndValues ...string) { ids = append(ids, h.ID(FromStrings(namesAndValues...))) }
	add("a", "bc")
	add("ab", "c")
	add("bc", "a")
	for i := range 200 {
		add("run", strings.Repeat("a", i+1))
		add("run", strings.Repeat("\x00", i+1))
		for j := range 200 {
			add("src", fmt.Sprint(i), "dst", fmt.Sprint(j))
			add(fmt.Sprint(i), fmt.Sprint(j))
			add("path", fmt.Sprintf("/%015d/%015d/items", i, j))
		}
	}
	return ids
}

func TestLookalikesGetDistinctAndEvenIDs(t *testing.T) {
	for _, h := range []Hasher{{}, NewHasher(0), NewHasher(1), NewHasher(math.MaxUint64)} {
		ids := lookalikes(h)
		// Tables index by bits of the id as it is, so each byte must be even.
		for shift := 0; shift < 64; shift += 8 {
			var counts [256]float64
			for _, id := range ids {
				counts[byte(id>>shift)]++
			}
			expected, chiSquared := float64(len(ids))/256, 0.0
			for _, count := range counts {
				chiSquared += (count - expected) * (count - expected) / expected
			}
			// Chance gives 255, give or take 23.
			if chiSquared > 370 {
				t.Errorf("seed %d: bits %d and up are uneven, at %.0f", h.Seed(), shift, chiSquared)
			}
		}
		slices.Sort(ids)
		if all := len(ids); len(slices.Compact(ids)) != all {
			t.Errorf("seed %d: ids collide", h.Seed())
		}
	}
}

func TestEveryBitOfAValueReachesHalfOfTheTerm(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for length := 1; length <= 50; length++ {
		value := make([]byte, length)
		for bit := range 8 * length {
			const trials = 50
			flipped := 0
			for range trials {
				h := NewHasher(random.Uint64())
				before := h.Term("name", string(value))
				value[bit/8] ^= 1 << (bit % 8)
				flipped += bits.OnesCount64(before ^ h.Term("name", string(value)))
			}
			if mean := float64(flipped) / trials; mean < 29 || mean > 35 {
				t.Fatalf("bit %d of %d bytes flips %.1f bits", bit, length, mean)
			}
		}
	}
}

func BenchmarkTerm(b *testing.B) {
	h := NewHasher(1)
	for _, length := range []int{3, 12, 40, 200} {
		value := strings.Repeat("v", length)
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				h.Term("instance", value)
			}
		})
	}
}
