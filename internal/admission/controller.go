// Package admission decides, exactly, which series of one tenant are forwarded.
//
// The index remembers an id, a stamp and a [Class] for each series, and nothing else.
// A class is a [Decision], which says what the rules do, and a group, which says
// whose series they are and in which budgets they have a place.
//
// An output is a series under the labels with which it leaves, and holds the places. A
// series that goes through the aggregator also has an entry as a source, under the labels
// with which it came. A family is all the parts of one classic histogram or summary.
//
// [Controller.LookUp] answers for the series that were decided in this slice of
// the window. [Controller.Decide] takes the rest: a judge works out the verdict,
// and a decider carries it out, in admit.go and refuse.go. Most series take the class
// of one that is alike, and need no plan of their own. Budgets count the
// places, reservations keep histograms whole, and targets pass places on in a rollout.
// A dry run has budgets like any limit, and marks the series that it would refuse.
package admission

import (
	"iter"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/util/pace"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options configure a Controller.
type Options struct {
	Hasher series.Hasher
	// Series pays for what admission must know, Cache for what only saves work or feeds reports.
	Series, Cache *memory.Account
	// TeamLabel names the label whose value, after the rewrites, is a series' team.
	TeamLabel string
}

// env is what all parts of a Controller have in common.
type env struct {
	Options
	now     float64 // in ticks
	slice   uint64
	journal encoder
	// clustered is true if other guards apply the journal.
	clustered bool
}

// Controller holds one tenant's series and budgets. It is safe for concurrent use.
type Controller struct {
	Counts

	// advancing lets one caller at a time begin a slice. It comes before mu.
	advancing sync.Mutex
	// records takes what was journalled under mu to the disk, after mu is released.
	records outbox

	// mu guards the rest. Known series and reports need it only for reading.
	mu         sync.RWMutex
	env        env
	rules      ruleSet
	index      index
	groups     groups
	budgets    budgets
	histograms histograms
	targets    targets
	stats      *rulestats.Stats
	loader     loader
	waits      waits
}

// ruleSet is the present rules, and what follows from them.
type ruleSet struct {
	*policy.Planner
	// A decision holds while it has the present epoch. Those from since on were made under these rules.
	epoch, since uint32
	limits       []*policy.Rule
	// twins has one for each limit, while dry runs are tried together.
	twins map[*policy.Rule]*policy.Rule
	// digest stands for the rules files, limitsDigest for what their limits cover.
	digest, limitsDigest uint64
	// newUntil is the slice until which a scrape may have begun under other rules.
	newUntil uint64
	// mayCoincide is true if a rule can give one series the labels of another.
	mayCoincide bool
	// rollouts is true if a limit passes places on.
	rollouts bool
	// rewrites is true if one is live, and triesRewrites if one is a dry run. selects names the labels in their selectors.
	rewrites, triesRewrites bool
	selects                 []string
	// reads names, in order, the labels that decide a series' group, and the size of a histogram.
	reads       []string
	readsDigest uint64
}

// New returns an empty controller. Call SetRules before anything else.
func New(opts Options) *Controller {
	c := &Controller{env: env{Options: opts, journal: encoder{hasher: opts.Hasher, off: true}}, stats: rulestats.New(opts.Hasher, opts.Cache)}
	c.index, c.groups, c.budgets = newIndex(&c.env), newGroups(&c.env), newBudgets(&c.env)
	c.histograms, c.targets = newHistograms(&c.env), newTargets(&c.env)
	c.Counts = Counts{&c.mu, &c.groups, &c.index}
	return c
}

// ShareJournal says that other guards will pass the journal to their [Controller.Apply]. It then
// also holds what only they need. Call it before the controller is used.
func (c *Controller) ShareJournal() { c.env.clustered = true }

// SetRules takes a planner, and the digest of its rules files. Each known series is
// planned again at its next sample, and until then keeps the places that it has.
func (c *Controller) SetRules(planner *policy.Planner, digest uint64) {
	rules := ruleSet{Planner: planner, digest: series.Mix(digest, uint64(len(planner.Rules()))), reads: []string{series.NameLabel, c.env.TeamLabel, "job"}}
	for _, rule := range planner.Rules() {
		rules.mayCoincide = rules.mayCoincide || rule.ChangesLabels()
		if rule.Kind == policy.Rewrite {
			rules.selects = append(rules.selects, rule.Reads()...)
			rules.rewrites, rules.triesRewrites = rules.rewrites || !rule.DryRun, rules.triesRewrites || rule.DryRun
		} else {
			rules.limits, rules.reads = append(rules.limits, rule), append(rules.reads, rule.Reads()...)
			rules.limitsDigest += rule.ScopeDigest()
			rules.rollouts = rules.rollouts || rule.Rollouts > 0
		}
	}
	rules.twins = twinsOf(planner.Rules())
	rules.reads = slices.Compact(slices.Sorted(slices.Values(rules.reads)))
	rules.selects = slices.Compact(slices.Sorted(slices.Values(rules.selects)))
	rules.readsDigest = c.env.Hasher.Chain(0, rules.reads)

	c.change(func() {
		old, counted := c.rules, c.budgets.countedLimits(&c.rules)
		rules.epoch, rules.since, rules.newUntil = old.epoch+1, old.epoch+1, c.histograms.birthsUntil()
		c.rules = rules
		// Where every series has two entries, the memory matters more than a few nanoseconds.
		c.index.outputs.IDs.Dense = rules.mayCoincide
		c.index.firstSources.Clear()
		c.stats.SetRules(planner.Rules())
		c.budgets.resetRefusedSamples(old.limits, rules.limits)
		if old.limitsDigest != rules.limitsDigest {
			c.startCounting(counted)
		}
	})
}

// Recount makes every series a miss once more, and changes nothing else.
func (c *Controller) Recount() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rules.epoch++
}

// ForgetValues drops the names of the budgets and teams that the present rewrites may
// hide. Each is listed again from the next sample that belongs to it.
func (c *Controller) ForgetValues() {
	c.mu.Lock()
	defer c.mu.Unlock()
	drops := slices.ContainsFunc(c.rules.Rules(), func(r *policy.Rule) bool { return r.Kind == policy.Rewrite && !r.DryRun && r.Drops() })
	shown := map[uint64]bool{}
	for _, rule := range c.rules.Rules() {
		shown[rulestats.Definition(c.env.Hasher, rule)] = !drops && !slices.ContainsFunc(rule.By, c.rules.MayChange)
	}
	for _, b := range c.budgets.byKey {
		if !shown[b.definition] {
			b.by = nil
		}
	}
	if c.rules.MayChange(c.env.TeamLabel) {
		c.groups.forgetTeamNames()
	}
	c.rules.epoch++ // series that were planned in the meantime must come by again
	if c.rules.rewrites {
		c.env.journal.valuesSince = c.rules.epoch
	}
}

// Now returns the tenant's clock.
func (c *Controller) Now() float64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.env.now
}

// Advance moves the tenant's clock, in ticks. When a new slice begins, series that
// have been silent for too long give up their places.
func (c *Controller) Advance(now float64) {
	c.advance(now)
	c.records.flush()
}

func (c *Controller) advance(now float64) {
	c.advancing.Lock()
	defer c.advancing.Unlock()
	from, to := c.env.slice, uint64(now)/window.TicksPerSlice
	c.change(func() {
		if before := c.env.now; now > before {
			c.env.now = now
			if uint64(now) > uint64(before) {
				c.stats.Advance(uint64(now))
				c.targets.tick()
				c.env.journal.clockMoved = c.index.outputs.Len() > 0
			}
		}
	})
	// Stamps wrap around, so a jump is taken in steps until nothing old is left.
	for slice := from + 1; slice <= to; slice++ {
		if slice > from+idtable.Lifetime {
			slice = to
		}
		c.beginSlice(slice)
	}
}

func (c *Controller) beginSlice(slice uint64) {
	c.change(func() {
		c.env.slice = slice
		c.histograms.beginSlice()
	})
	// One shard at a time, so that writes never wait long.
	for shard := range idtable.Shards {
		pace.Yield()
		c.change(func() {
			c.index.expire(shard)
			c.histograms.expire(shard)
			c.stats.Expire(shard, slice)
		})
	}
	c.change(func() {
		c.index.collect()
		c.groups.collect()
	})
	c.change(func() {
		if len(c.budgets.countingUntil) > 0 {
			c.env.journal.counted(c.budgets.countedLimits(&c.rules))
		}
		c.budgets.collect()
	})
	c.change(c.targets.collect)
}

// change runs do under the lock, and queues what it journalled. The caller flushes c.records.
func (c *Controller) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
	c.env.journal.finish(c.env.now, c.records.add)
}

// reading yields items under the read lock, which it lets go of now and then so that writes go on.
func reading[V any](mu *sync.RWMutex, items iter.Seq[V]) iter.Seq[V] {
	const atOnce = 1024
	return func(yield func(V) bool) {
		mu.RLock()
		defer mu.RUnlock()
		n := 0
		for value := range items {
			if !yield(value) {
				return
			}
			if n++; n%atOnce == 0 {
				mu.RUnlock()
				pace.Yield()
				mu.RLock()
			}
		}
	}
}
