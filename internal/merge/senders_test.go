package merge_test

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
)

// The test storage files series under Tenant, which here stands for whom a token belongs to.
func token(owner string, number uint64) upstream.Sender {
	return upstream.Sender{Tenant: owner, Credentials: number, Header: http.Header{"Authorization": {"Bearer secret"}}}
}

func TestSendersWithOtherCredentialsAreNeverAddedTogether(t *testing.T) {
	for _, startsLate := range []bool{false, true} {
		r := newRig(t)
		for i := 0.0; i < 12; i++ {
			send := func(from upstream.Sender, scale float64) {
				r.from = from
				r.write(append(r.counters(scale*i, scale*i), r.gauges("sessions", scale, 2*scale)...)...)
			}
			if !startsLate || i >= 4 {
				send(token("b/", 2), 100)
			}
			send(token("a/", 1), 1)
			r.wait(scrape)
		}
		// The storage may be one for both, so the second to come gets a label.
		a, b := `{cardguard_sender="2"}`, ""
		if startsLate {
			a, b = b, a
		}
		r.wantRises("a/hits_total"+a, 22, 22, 2)
		r.wantRises("b/hits_total"+b, 1400, 2200, 200)
		if first := r.values("b/hits_total" + b)[0]; r.last("a/sessions"+a).value != 3 || r.last("b/sessions"+b).value != 300 || first != 0 {
			t.Errorf("the storage has %v", r.storage.series)
		}
	}
}

func TestPassthroughSourceOfAnotherSenderKeepsItsRate(t *testing.T) {
	r := newRig(t)
	for i := 0.0; i < 8; i++ {
		r.from = token("a/", 1)
		r.write(r.counters(i, i)...)
		r.from = token("b/", 2)
		r.write(r.at(500+i, `hits_total{user="other"}`))
		r.wait(scrape)
	}
	r.wantRises("a/hits_total", 14, 14, 2)
	r.wantRises(`b/hits_total{cardguard_sender="2"}`, 7, 7, 1)
}

func TestRenewedTokenContinuesItsSeries(t *testing.T) {
	r := newRig(t)
	var valid uint64
	r.storage.fault = func(from upstream.Sender, _ *prompb.WriteRequest) (int, bool) {
		if from.Credentials != valid {
			return http.StatusUnauthorized, false
		}
		return 0, true
	}
	for i := range 30 {
		for user := range 2 {
			// The token changes in the middle of a scrape, and the old one is void at once.
			valid = uint64(1 + (2*i+user+5)/20)
			r.from = token("", valid)
			r.write(r.at(float64(1000*user+i), `hits_total{user="%d"}`, user), r.at(4, `sessions{user="%d"}`, user))
		}
		r.wait(scrape)
	}
	r.wait(3 * scrape)
	// Each of the three renewals starts again from 0, and may cost two scrapes.
	r.wantRises("hits_total", 58-3*4, 58, 2)
	for _, v := range r.values("sessions")[1:] {
		if v != 8 {
			t.Fatalf("sessions is %v", r.values("sessions"))
		}
	}
	if status := r.Status(); r.queue.Status().Pending > 0 || status.Saved[rule] != 2 || len(r.storage.series) != 2 {
		t.Errorf("status is %+v, and the counter ends at %v", status, r.last("hits_total"))
	}
}

func TestReplicasHaveTheSameTotal(t *testing.T) {
	for name, first := range map[string][2][]int{
		"both sources at once":  {{0, 1}, {0, 1}},
		"the same source first": {{0}, {0}},
		"another source first":  {{0}, {1}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.storage.fault = func(_ upstream.Sender, request *prompb.WriteRequest) (int, bool) {
				for _, ts := range request.Timeseries {
					if ts.Labels[1].Value != request.Timeseries[0].Labels[1].Value {
						t.Error("a request mixes replicas")
					}
				}
				return 0, true
			}
			for i := range 10 {
				for replica := range 2 {
					users := first[replica]
					if i > 0 {
						users = []int{0, 1}
					}
					var entries []entry
					for _, user := range users {
						entries = append(entries, r.at(float64(1000+5000*user+i), `hits_total{__replica__="%d",user="%d"}`, replica, user))
					}
					r.write(entries...)
				}
				r.wait(scrape)
			}
			if a, b := r.last(`hits_total{__replica__="0"}`), r.last(`hits_total{__replica__="1"}`); a != b {
				t.Errorf("the replicas end at %v and %v", a, b)
			}
			r.wantRises(`hits_total{__replica__="0"}`, 14, 18, 2)
			r.wantRises(`hits_total{__replica__="1"}`, 14, 18, 2)
			if saved := r.Status().Saved[rule]; saved != 1 {
				t.Errorf("saved %d series, want 1", saved)
			}
		})
	}
}

func TestReplicaThatJoinsLaterStartsFromItsSibling(t *testing.T) {
	r := newRig(t)
	for i := 0.0; i < 60; i++ {
		r.write(r.at(i, `hits_total{__replica__="a",user="0"}`), r.at(1e6+i, `hits_total{__replica__="a",user="1"}`))
		if i >= 50 {
			r.wantRoutes(r.write(r.at(1e6+i, `hits_total{__replica__="b",user="1"}`)), merge.Merge)
			r.write(r.at(i, `hits_total{__replica__="b",user="0"}`))
		}
		r.wait(scrape)
	}
	r.wantValues(`hits_total{__replica__="b"}`, 100, 102, 104, 106, 108, 110, 112, 114, 116, 118)
}

// A storage that keeps one replica goes from one's total to the other's, and takes a fall for a reset.
func TestReplicaThatMissedEventsCatchesUp(t *testing.T) {
	for name, replicaMisses := range map[string]func(i, user int) bool{
		"it was away":            func(i, _ int) bool { return i >= 25 && i < 35 },
		"it didn't see a source": func(_, user int) bool { return user == 2 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			const lastOfA, last = 44, 47
			for i := range last + 1 {
				for _, replica := range []string{"a", "b"} {
					var entries []entry
					for user, v := range []float64{float64(i), 1e6 + float64(i), 500} {
						if user == 2 && i != 30 || replica == "a" && i > lastOfA || replica == "b" && replicaMisses(i, user) {
							continue
						}
						entries = append(entries, r.at(v, `hits_total{__replica__=%q,user="%d"}`, replica, user))
					}
					r.write(entries...)
				}
				r.wait(scrape)
			}
			r.wantRises(`hits_total{__replica__="a"}`, 2*lastOfA+500, 2*lastOfA+500, 502)
			if got := r.last(`hits_total{__replica__="b"}`).value; got != 2*last+500 {
				t.Errorf("the other replica ends at %v, want %d", got, 2*last+500)
			}
		})
	}
}

func TestSourceOfANewReplicaDoesntPassAloneAfterACrash(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry {
		return []entry{r.at(1e6+i, `hits_total{__replica__="a",user="0"}`), r.at(i, `hits_total{__replica__="a",user="1"}`)}
	})
	r.restart(r.journal...)
	r.wantRoutes(r.write(r.at(1e6+3, `hits_total{__replica__="b",user="0"}`)), merge.Merge)
}

func TestReplicasNeverCountMoreThanHappened(t *testing.T) {
	type source struct {
		user, ends int
		value      float64
	}
	for seed := range uint64(20) {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
		sources := []*source{{user: -1, ends: 1000}, {user: -2, ends: 1000}}
		var events float64
		var away [2]int
		// The replicas scrape in turn, half an interval apart.
		for turn := range 400 {
			sources = slices.DeleteFunc(sources, func(s *source) bool { return s.ends < turn })
			if turn > 50 && random.IntN(3) == 0 {
				sources = append(sources, &source{user: turn, ends: turn + 2 + random.IntN(30)})
			}
			replica := turn % 2
			if turn > 60 && turn < 340 && max(away[0], away[1])+10 < turn && random.IntN(20) == 0 {
				away[replica] = turn + random.IntN(40)
			}
			var entries []entry
			for _, s := range sources {
				if turn > 0 {
					s.value, events = s.value+1, events+1
				}
				entries = append(entries, r.at(s.value, `hits_total{__replica__="%d",user="%d"}`, replica, s.user))
			}
			if turn >= away[replica] {
				r.write(entries...)
			}
			r.wait(scrape / 2)
		}
		r.wait(testWindow / 4)
		a, b := r.values(`hits_total{__replica__="0"}`), r.values(`hits_total{__replica__="1"}`)
		lastA, lastB := a[len(a)-1], b[len(b)-1]
		if !slices.IsSorted(a) || !slices.IsSorted(b) || max(lastA, lastB) > events || math.Abs(lastA-lastB) > events/100 {
			t.Errorf("seed %d: after %v events the replicas end at %v and %v", seed, events, lastA, lastB)
		}
	}
}
