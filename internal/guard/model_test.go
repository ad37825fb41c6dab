package guard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// exactModel is admission written plainly: it keeps every flowing series, and counts again for each verdict.
type exactModel struct {
	perMetric, perTeam, users int
	flowing                   map[modelSeries]int // the slice of the last sample
}

type modelSeries struct{ metric, team, user int }

func (s modelSeries) String() string {
	return fmt.Sprintf(`m%d{team="%d",user="%d"}`, s.metric, s.team, s.user)
}

func (m *exactModel) rules() string {
	return fmt.Sprintf(`
limits:
  - {name: per-metric, by: [__name__], max_series: %d}
  - {name: per-team, by: [team], max_series: %d}
  - {name: users, match: m0, labels: [user], max_values: %d}`, m.perMetric, m.perTeam, m.users)
}

func (m *exactModel) offer(s modelSeries, slice int) (forwarded bool) {
	inMetric, inTeam, users := 0, 0, map[int]bool{}
	for other, seen := range m.flowing {
		if slice-seen > 4 {
			delete(m.flowing, other)
			continue
		}
		if other.metric == s.metric {
			inMetric++
		}
		if other.team == s.team {
			inTeam++
		}
		if other.metric == 0 {
			users[other.user] = true
		}
	}
	_, isFlowing := m.flowing[s]
	hasRoom := inMetric < m.perMetric && inTeam < m.perTeam && (s.metric != 0 || users[s.user] || len(users) < m.users)
	if isFlowing || hasRoom {
		m.flowing[s] = slice
	}
	return isFlowing || hasRoom
}

func TestAdmissionAgreesWithAnExactModel(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 1))
		newLimits := func(m *exactModel) {
			m.perMetric, m.perTeam, m.users = 1+random.IntN(30), 1+random.IntN(30), 1+random.IntN(8)
		}
		eachDeployment(t, "", func(r *rig) {
			model := &exactModel{flowing: map[modelSeries]int{}}
			newLimits(model)
			r.reload(model.rules())
			r.offer("up") // starts the clock
			for range 150 {
				switch random.IntN(25) {
				case 0:
					newLimits(model)
					r.reload(model.rules())
				case 1:
					r.crash()
				case 2:
					r.restart()
				case 3:
					r.check(r.guards[0].folder.snapshot(false))
				}
				r.wait(time.Duration(1+random.IntN(4)) * r.guards[0].tickLength())
				var offered, want []string
				for range random.IntN(25) {
					s := modelSeries{random.IntN(3), random.IntN(3), random.IntN(14)}
					offered = append(offered, s.String())
					if model.offer(s, int(r.clock().Sub(epoch)/(testWindow/4))) && !slices.Contains(want, s.String()) {
						want = append(want, s.String())
					}
				}
				r.offer(append(offered, "up")...)
				r.wantSeries(r.storage.at(r.timestamp()), want, []string{"up"})
			}
		})
	}
}
