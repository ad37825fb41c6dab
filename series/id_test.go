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
		0x0cde77e85b25110f, 0x9b65cce46309724f, 0x89f3a1ff2eb89c3d, 0xc7264a972b2fa3eb,
		0xee78dbeb6779c861, 0x9f5113f2d6c3f34f, 0xc15ec9ba9e6a7aac, 0x05357bc339e658de,
		0x2bb60e965b332053, 0x6f270e31ab62ff39, 0x48ed21725a54c60b, 0x30f21130c71cd094,
		0x6f521a2b5579095c, 0x55516e6094007625, 0xbb35dcc03c8514fa, 0xa0e5d7c5870b844d,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestOverreadingAgreesWhateverFollows(t *testing.T) {
	random, buffer := rand.New(rand.NewPCG(3, 4)), make([]byte, 100+BlockBytes)
	for _, h := range []Hasher{{}, NewHasher(1)} {
		overreader := h.Overreading()
		for end := range 101 {
			for i := range buffer {
				buffer[i] = byte(random.Uint32())
			}
			for start := range end + 1 {
				if overreader.Text(buffer, start, end) != h.Text(string(buffer[start:end])) {
					t.Fatalf("they differ on the bytes %d to %d", start, end)
				}
			}
		}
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
