package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestAHistogramGoesOnThoughItsTokenIsRenewedWithinAScrape(t *testing.T) {
	for split := range 11 {
		r := newRig(t, dropUser)
		for i := range 30 {
			points := slices.Concat(r.histogram("a", float64(i), "5", "50", "100"), r.histogram("b", float64(i), "5", "50", "100"))
			for n, p := range points {
				r.from = token(fmt.Sprint(i > 15 || i == 15 && n >= split))
				r.write(p)
			}
			r.wait(interval)
		}
		r.wantNoRefusals()
		r.wantIncrease("work_count", 580-3*20, 580)
		r.wantBetween("histogram_quantile(0.5, rate(work_bucket[1m]))", time.Minute, 62.5, 62.5)
	}
}

func TestSendersWithTheSameSeriesTakeNoValuesFromEachOther(t *testing.T) {
	for _, event := range []string{"renewal", "restart"} {
		t.Run(event, func(t *testing.T) {
			r := newRig(t, dropUser)
			for i := range 50 {
				if event == "restart" && i == 25 {
					r.restart()
				}
				for sender, pause := range []time.Duration{3 * time.Second, 12 * time.Second} {
					r.from = token(fmt.Sprint(sender, event == "renewal" && i >= 25))
					v := float64(sender*1e6 + 15*i)
					r.write(r.users("hits_total", v, v)...)
					r.wait(pause)
				}
			}
			r.wait(time.Minute)
			if got := increaseOf(r, &r.stored, "hits_total"); got < 2880 || got > 2940 {
				t.Errorf("hits_total rose by %v, want 2880 to 2940", got)
			}
			r.wantNoRefusals()
		})
	}
}

func TestBoundsMayBeSpelledAnewAtARenewal(t *testing.T) {
	r := newRig(t, dropUser)
	bounds := []string{"5", "50", "100"}
	for i := range 50 {
		if r.from = token(fmt.Sprint(i >= 25)); i == 25 {
			bounds = []string{"5.0", "50.0", "100.0"}
		}
		r.write(slices.Concat(r.histogram("a", float64(i), bounds...), r.histogram("b", float64(i), bounds...))...)
		r.wait(interval)
	}
	r.wantBetween("histogram_quantile(0.5, sum by (le) (rate(work_bucket[1m])))", 2*time.Minute, 62.5, 62.5)
	r.wantNoRefusals()
}

func TestASenderThatFollowsAnotherTakesNoValuesFromIt(t *testing.T) {
	r := newRig(t, dropUser)
	for i := range 50 {
		r.from = token(fmt.Sprint(i / 25))
		v := float64(i/25*1e6 + i)
		r.write(r.users("hits_total", v, v)...)
		r.wait(interval)
	}
	r.wantIncrease("hits_total", 96, 96)
}

func TestAGaugeWaitsForItsSlowSourceAfterARenewal(t *testing.T) {
	for renewal := 40; renewal < 48; renewal++ {
		r := newRig(t, dropUser)
		for i := range 70 {
			r.from = token(fmt.Sprint(i >= renewal))
			if r.write(r.users("sessions", 5, 5)...); i%8 == 0 {
				r.write(r.at(5, `sessions{user="slow"}`))
			}
			r.wait(interval)
		}
		r.wantBetween("sum(sessions)", 5*time.Minute, 15, 15)
	}
}

func TestScrapesThatAreReplayedUnderARenewedTokenDontCountTwice(t *testing.T) {
	for _, replayed := range []int{1, 2, 8} {
		r := newRig(t, dropUser)
		var sent [][]point
		for i := range 60 {
			if r.from = token(fmt.Sprint(i >= 30)); i == 30 {
				for _, points := range sent[i-replayed:] {
					r.write(points...)
				}
			}
			sent = append(sent, r.users("hits_total", 1e6+float64(i), float64(i)))
			r.write(sent[i]...)
			r.wait(interval)
		}
		r.wantIncrease("hits_total", 116, 118)
		r.wantNoRefusals()
	}
}

func TestASlowReplayUnderARenewedTokenDoesntCountTwice(t *testing.T) {
	r := newRig(t, dropUser)
	var sent [][]point
	var seconds float64
	for i := range 60 {
		if r.from = token(fmt.Sprint(i >= 30)); i == 30 {
			for _, points := range sent[i-8:] {
				r.write(points...)
				r.wait(3 * time.Second)
			}
		}
		seconds = r.now.Sub(epoch).Seconds()
		sent = append(sent, r.users("hits_total", 1e6+seconds, seconds))
		r.write(sent[i]...)
		r.wait(interval)
	}
	r.wantIncrease("hits_total", 2*seconds, 2*seconds)
}

// resharding is two senders of five targets, of which the middle one moves. Times are in scrapes.
type resharding struct {
	to, movesAt, overlap int
	renewsAt             [2]int
}

func (m resharding) play(t *testing.T) *rig {
	r := newRig(t, dropUser)
	for i := range 60 {
		for sender, pause := range []time.Duration{3 * time.Second, 12 * time.Second} {
			r.from = token(fmt.Sprint(sender, i >= m.renewsAt[sender]))
			users := [][]int{{0, 1}, {3, 4}}[sender]
			if sender == m.to && i >= m.movesAt || sender != m.to && i < m.movesAt+m.overlap {
				users = append(users, 2)
			}
			var points []point
			for _, user := range users {
				points = append(points, r.at(5, `sessions{user="%d"}`, user), r.at(1e6+float64(i), `hits_total{user="%d"}`, user))
			}
			r.write(points...)
			r.wait(pause)
		}
	}
	return r
}

func TestATargetThatMovesAroundARenewalCountsOnce(t *testing.T) {
	const never = 100
	for _, renewsAt := range [][2]int{{never, never}, {25, never}, {never, 25}, {25, 25}, {25, 26}} {
		for n := range 2 * 3 * 7 {
			m := resharding{to: n % 2, overlap: n / 2 % 3, movesAt: 23 + n/6, renewsAt: renewsAt}
			t.Run(fmt.Sprintf("%+v", m), func(t *testing.T) {
				r := m.play(t)
				// Nothing tells of the move while both scrape the target. And a token's last sample stands until the next one's first.
				unknown := time.Duration(m.overlap+min(m.overlap, 1)) * interval
				if after := renewsAt[1-m.to] - m.movesAt; after >= 0 && after <= 1+2*m.overlap && (m.overlap > 0 || renewsAt[m.to] <= m.movesAt) {
					unknown = time.Duration(2+m.overlap) * interval
				}
				const from = 3 * time.Minute
				for second, sum := range r.stored.Values(t, "sum(sessions)", epoch.Add(from), r.now.Add(-time.Minute), time.Second) {
					since := from + time.Duration(second)*time.Second - time.Duration(m.movesAt)*interval
					if sum != 25 && (since < 0 || since >= unknown) {
						t.Fatalf("%v after the move the sum is %v", since, sum)
					}
				}
				if got := increaseOf(r, &r.stored, "hits_total"); got < 5*59-15 || got > float64(5*59+m.overlap) {
					t.Errorf("hits_total rose by %v", got)
				}
				r.wantNoRefusals()
			})
		}
	}
}

func TestAClockThatIsSetBackAfterAReplayedRenewalCostsLittle(t *testing.T) {
	r := newRig(t, dropUser)
	var sent [][]point
	for i := range 100 {
		if r.from = token(fmt.Sprint(i >= 30)); i == 30 {
			r.write(slices.Concat(sent[i-3:]...)...)
		}
		points := r.users("hits_total", 1e6+float64(i), float64(i))
		if sent = append(sent, points); i >= 40 {
			points = shifted(-time.Hour, points...)
		}
		r.write(points...)
		r.wait(interval)
	}
	r.wantIncrease("hits_total", 2*(99-5), 2*99)
}
