package advisor

import (
	"maps"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/policy"
)

// basis is what an answer was worked out from, besides the series.
type basis struct {
	queries *usage.Set
	rules   *policy.Rules
}

// costFactor is how many times as long as it took an answer is kept, so that pages which refresh can't fill a core.
const costFactor = 30

// cache keeps an answer for each tenant. One that was cheap is soon worked out again.
type cache[T any] struct {
	lifetime time.Duration

	mu      sync.Mutex
	answers map[string]answer[T]
}

type answer[T any] struct {
	value T
	basis basis
	until time.Time
}

func (c *cache[T]) get(tenant string, on basis, work func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Now()
	if a := c.answers[tenant]; a.basis == on && start.Before(a.until) {
		return a.value, nil
	}
	value, err := work()
	if err != nil {
		return value, err
	}
	maps.DeleteFunc(c.answers, func(_ string, a answer[T]) bool { return start.After(a.until) })
	if c.answers == nil {
		c.answers = map[string]answer[T]{}
	}
	c.answers[tenant] = answer[T]{value, on, time.Now().Add(min(costFactor*time.Since(start), c.lifetime))}
	return value, nil
}
