package timelines

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// job is one target as one of two senders scrapes it. Times are in seconds.
type job struct {
	sender, user, phase int
	from, until         int
}

// senders plays jobs whose scrapes are spread over the interval, and are sent in batches every 5 seconds.
type senders struct {
	jobs  []job
	every int
	// renews is the sender, counted from 1, whose token is renewed at the event.
	renews int
	fails  func(j job, at int) bool
	lag    func(j job, at int) int
}

const eventAt, sendersEnd = 400, 800

func (s senders) play(t *testing.T) *rig {
	r, every := newRig(t, dropUser), cmp.Or(s.every, 15)
	var arrivals [2][sendersEnd + 100][]point
	for _, j := range s.jobs {
		for at := j.phase % every; at < cmp.Or(j.until, sendersEnd); at += every {
			points := []point{r.at(1, `sessions{user="%d"}`, j.user), r.at(1e6+float64(at), `hits_total{user="%d"}`, j.user)}
			for i := range points {
				if points[i].Timestamp += int64(at) * 1000; s.fails != nil && s.fails(j, at) {
					points[i].Value = stale
				}
			}
			sent := at + 5
			if s.lag != nil {
				sent += s.lag(j, at)
			}
			if sent -= (sent + 2*j.sender) % 5; at >= j.from {
				arrivals[j.sender][sent] = append(arrivals[j.sender][sent], points...)
			}
		}
	}
	for now := range len(arrivals[0]) {
		for sender := range arrivals {
			if r.from = token(fmt.Sprint(sender, s.renews == sender+1 && now >= eventAt)); arrivals[sender][now] != nil {
				r.write(arrivals[sender][now]...)
			}
		}
		r.wait(time.Second)
	}
	return r
}

func sameTargets(n, secondFrom int) (jobs []job) {
	random := rand.New(rand.NewPCG(1, 1))
	for user := range n {
		jobs = append(jobs, job{0, user, random.IntN(60), 0, 0}, job{1, user, random.IntN(60), secondFrom, 0})
	}
	return jobs
}

// offFor returns for how many seconds a query is not what it should be.
func (r *rig) offFor(query string, want float64) int {
	values := r.stored.Values(r, query, epoch.Add(5*time.Minute), epoch.Add((sendersEnd-60)*time.Second), time.Second)
	return len(slices.DeleteFunc(values, func(v float64) bool { return math.Abs(v-want) < 1e-9 }))
}

func TestTenantsWithTheSameSeriesAreNotTakenForShards(t *testing.T) {
	const targets = 20
	for name, c := range map[string]struct {
		senders
		secondIsWhole bool
	}{
		"one renews its token": {senders{jobs: sameTargets(targets, 0), every: 60, renews: 2}, true},
		"one joins":            {senders{jobs: sameTargets(targets, eventAt), every: 60}, false},
		"scrapes fail in one": {senders{jobs: sameTargets(targets, 0), fails: func(j job, at int) bool {
			return j.sender == 1 && j.user < targets/2 && at >= eventAt && at < eventAt+45
		}}, false},
		"the shards of one lag unequally": {senders{jobs: sameTargets(targets, 0), lag: func(j job, at int) int {
			return j.sender * (1 + j.user%2) * min(max(at-300, 0)/4, 30)
		}}, true},
		"one shard of one stalls": {senders{jobs: sameTargets(targets, 0), lag: func(j job, at int) int {
			if j.sender == 1 && j.user%2 == 0 && at >= eventAt {
				return max(eventAt+25-at, 0)
			}
			return 0
		}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := c.play(t)
			// Either may have the plain labels, and the other one is never the larger.
			if off := r.offFor("max(sessions)", targets); off > 0 {
				t.Errorf("the first tenant's gauge is off for %d seconds", off)
			}
			if off := r.offFor("min(sessions)", targets); off > 0 && c.secondIsWhole {
				t.Errorf("the second tenant's gauge is off for %d seconds", off)
			}
		})
	}
}

func TestAThirdOfTheTargetsMoveToAnotherShard(t *testing.T) {
	const targets = 30
	for _, isNew := range []bool{false, true} {
		var jobs []job
		for user, j := range slices.Collect(slices.Chunk(sameTargets(targets, 0), 2)) {
			switch {
			case user%3 == 0:
				j[0].until, j[1].from = eventAt, eventAt
				jobs = append(jobs, j...)
			case user%3 == 1 && !isNew:
				jobs = append(jobs, j[1])
			default:
				jobs = append(jobs, j[0])
			}
		}
		if off := (senders{jobs: jobs}).play(t).offFor("sum(sessions)", targets); off > 30 {
			t.Errorf("the sum is off for %d seconds, more than two scrapes; the shard is new: %v", off, isNew)
		}
	}
}
