package heavyhitters

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

var accuracy = Accuracy{Epsilon: 0.001, Delta: 0.01}

// skewed gives add n keys, of which "0" is the most frequent, then "1", and so on.
func skewed(seed uint64, n int, add func(key string)) map[string]uint64 {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.2, 1, 1e6)
	exact := map[string]uint64{}
	for range n {
		key := strconv.FormatUint(zipf.Uint64(), 10)
		exact[key]++
		add(key)
	}
	return exact
}

func keys(items []Item) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

func TestCountMinKeepsItsBound(t *testing.T) {
	const n = 200_000
	c := NewCountMin(accuracy, 1)
	exact := skewed(1, n, func(key string) { c.Add(key, 1) })
	beyond := 0
	for key, want := range exact {
		got := c.Count(key)
		if got < want {
			t.Fatalf("%s: counted %d of %d", key, got, want)
		}
		if float64(got-want) > accuracy.Epsilon*n {
			beyond++
		}
	}
	if float64(beyond) > accuracy.Delta*float64(len(exact)) {
		t.Errorf("%d of %d keys are beyond the bound", beyond, len(exact))
	}
}

func TestHotKeyLeavesRoomForTheRest(t *testing.T) {
	top := NewTopK(5, accuracy, 1)
	skewed(1, 50_000, func(key string) {
		top.Add(key, 1)
		top.Add("hot", 1000)
	})
	if got, want := keys(top.Top()), []string{"hot", "0", "1", "2", "3"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFadeLetsNewKeysWin(t *testing.T) {
	top := NewTopK(1, accuracy, 1)
	top.Add("old", 100)
	top.Fade()
	top.Add("new", 60)
	if got := top.Top(); !slices.Equal(got, []Item{{"new", 60}}) {
		t.Errorf("got %v", got)
	}
}

func TestMergedHalvesEqualTheWhole(t *testing.T) {
	whole, merged := NewTopK(5, accuracy, 1), NewTopK(5, accuracy, 1)
	for seed := range uint64(2) {
		half := NewTopK(5, accuracy, 1)
		skewed(seed, 20_000, func(key string) {
			half.Add(key, 1)
			whole.Add(key, 1)
		})
		if err := merged.Merge(half); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(merged.Top(), whole.Top()) {
		t.Errorf("got %v, want %v", merged.Top(), whole.Top())
	}
}

func TestOtherParametersAreRefused(t *testing.T) {
	for name, other := range map[string]*TopK{
		"k":       NewTopK(6, accuracy, 1),
		"epsilon": NewTopK(5, Accuracy{0.01, 0.01}, 1),
		"delta":   NewTopK(5, Accuracy{0.001, 0.1}, 1),
		"seed":    NewTopK(5, accuracy, 2),
	} {
		if err := NewTopK(5, accuracy, 1).Merge(other); !errors.Is(err, ErrMismatch) {
			t.Errorf("another %s: got %v", name, err)
		}
	}
}

func TestNoiseIsWhatLightKeysGain(t *testing.T) {
	c := NewCountMin(accuracy, 1)
	c.Add("heavy", 5000)
	if c.Noise() != 0 {
		t.Errorf("one key makes a noise of %d", c.Noise())
	}
	for i := range 200_000 {
		c.Add(strconv.Itoa(i), 1)
	}
	if noise, light := c.Noise(), c.Count("7"); noise == 0 || light > noise*5/4 || light < noise*3/4 {
		t.Errorf("the noise is %d, and a key that came once has %d", noise, light)
	}
}

func TestCountsStopAtTheirGreatest(t *testing.T) {
	c := NewCountMin(accuracy, 1)
	c.Add("key", math.MaxUint32-1)
	if got := c.Add("key", math.MaxUint64); got != math.MaxUint32 {
		t.Errorf("got %d", got)
	}
}
