package guard

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const dropEveryUser = "rewrites: [{name: no-user, drop_labels: [user]}]\n"

// writeStamped is write with a timestamp of the sender's choosing, and wants the write accepted.
func (r *rig) writeStamped(timestamp int64, points ...point) {
	r.Helper()
	var b remotewrite.Builder
	for _, p := range points {
		ls, err := policy.ParseSeries(p.series)
		r.check(err)
		b.Add(ls, []series.Sample{{Timestamp: timestamp, Value: p.value}}, nil, nil)
	}
	if answer := r.send(r.guards[0], b.Encode(remotewrite.V1).Snappy, remotewrite.V1); !answer.OK() {
		r.Fatalf("write got %d: %s", answer.Status, answer.Body)
	}
}

// storedValues leaves out stale markers, and wants the timestamps to rise.
func (r *rig) storedValues(name string) (values []float64) {
	r.Helper()
	samples := r.storage.of(name)
	for i, s := range samples {
		if i > 0 && s.Timestamp <= samples[i-1].Timestamp {
			r.Errorf("the timestamps of %s don't rise: %v", name, samples)
		}
		if !math.IsNaN(s.Value) {
			values = append(values, s.Value)
		}
	}
	if len(values) == 0 {
		r.Fatalf("the storage has no %s", name)
	}
	return values
}

// increaseOf is PromQL's: after a fall, the whole value counts.
func increaseOf(values []float64) (increase float64) {
	for i := 1; i < len(values); i++ {
		if increase += values[i]; values[i] >= values[i-1] {
			increase -= values[i-1]
		}
	}
	return increase
}

// userAt is scrape n of one user, whose counter and histogram rise by 1 a scrape.
func userAt(user, n int) (points []point) {
	count := float64(1000*user + n)
	for _, p := range []point{
		{`queue{`, float64(3 * user)}, {`hits_total{`, count},
		{`work_bucket{le="1",`, count}, {`work_bucket{le="+Inf",`, count}, {`work_sum{`, count}, {`work_count{`, count},
	} {
		points = append(points, point{fmt.Sprintf(`%suser="%d"}`, p.series, user), p.value})
	}
	return points
}

// Test tools and backfills stamp samples with times that have nothing to do with the guard's clock.
func TestMergingDoesNotDependOnTheSendersClock(t *testing.T) {
	starts := map[string]int64{"present": epoch.UnixMilli(), "1970": 1000, "next year": epoch.AddDate(1, 0, 0).UnixMilli()}
	const testWindow = 20 * time.Second
	for when, start := range starts {
		for _, pause := range []time.Duration{0, testWindow / 20, testWindow / 5} {
			for _, step := range []int64{1, 1000, 5000} {
				for _, sent := range []string{"together", "apart", "at offsets"} {
					for _, scrapes := range []int{1, 2, 12} {
						t.Run(fmt.Sprintf("%s, %d scrapes %s, every %v but %d ms apart", when, scrapes, sent, pause, step), func(t *testing.T) {
							r := newRig(t, inMemory, dropEveryUser, func(o *Options) { o.Window = testWindow })
							r.playUsers(scrapes, start, step, pause, sent)
							r.wait(testWindow / 2)
							r.wantUsers(scrapes)
						})
					}
				}
			}
		}
	}
}

var inMemory = deployment{name: "in memory", guards: 1, start: func(testing.TB) opener {
	return func(o Options) (*Guard, error) {
		o.StoragePath = ""
		return Open(o)
	}
}}

func (r *rig) playUsers(scrapes int, start, step int64, pause time.Duration, sent string) {
	for n := range scrapes {
		at := start + int64(n)*step
		if sent == "together" {
			r.writeStamped(at, slices.Concat(userAt(1, n), userAt(2, n), userAt(3, n))...)
			r.wait(pause)
			continue
		}
		for user := 1; user <= 3; user++ {
			r.writeStamped(at, userAt(user, n)...)
			if sent == "at offsets" {
				at += step / 3
				r.wait(pause / 3)
			}
		}
		if sent == "apart" {
			r.wait(pause)
		}
	}
}

func (r *rig) wantUsers(scrapes int) {
	r.Helper()
	if queue := r.storedValues("queue"); queue[len(queue)-1] != 18 {
		r.Errorf("the gauge is %v", queue)
	}
	for _, name := range strings.Fields(`hits_total work_count work_bucket{le="1"}`) {
		if values := r.storedValues(name); increaseOf(values) != float64(3*(scrapes-1)) {
			r.Errorf("%s is %v, want a rise of %d", name, values, 3*(scrapes-1))
		}
	}
}

func TestSourceOfATenantThatWasSilentCausesNoSpike(t *testing.T) {
	r := newRig(t, alone, dropEveryUser)
	for n := range 8 {
		if n == 4 {
			r.wait(3 * testWindow)
		}
		// The source with the highest value is the first to return.
		for _, user := range [][]int{{1, 2, 3}, {3, 2, 1}}[n/4] {
			r.writeStamped(r.timestamp(), userAt(user, n)...)
		}
		r.wait(15 * time.Second)
	}
	r.wait(testWindow / 4)
	if values := r.storedValues("hits_total"); increaseOf(values) != 18 {
		t.Errorf("the counter is %v, want a rise of 9 before the silence and 9 after", values)
	}
}
