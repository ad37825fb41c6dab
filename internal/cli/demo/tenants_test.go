package demo

import (
	"testing"
	"time"

	"github.com/cardguard/cardguard/policy"
)

func TestTrafficIsBoundedAndHasNoDuplicates(t *testing.T) {
	for _, tenant := range []tenant{shop(), ci()} {
		sizeAt := func(elapsed time.Duration) int {
			distinct, sent := map[string]bool{}, len(tenant.fleet.series)
			for _, s := range tenant.fleet.series {
				distinct[s.labels.String()] = true
			}
			for ls := range tenant.explosion.alive(elapsed) {
				distinct[ls.String()] = true
				sent++
			}
			if len(distinct) != sent {
				t.Errorf("%s at %s: %d of %d series are distinct", tenant.name, elapsed, len(distinct), sent)
			}
			return sent - len(tenant.fleet.series)
		}
		if n := sizeAt(tenant.explosion.begins); n != 0 {
			t.Errorf("%s has %d exploded series before its explosion", tenant.name, n)
		}
		for _, elapsed := range []time.Duration{time.Minute, time.Hour, 1000 * time.Hour} {
			if n := sizeAt(elapsed); n < 1500 || n > 15_000 {
				t.Errorf("%s has %d exploded series at %s", tenant.name, n, elapsed)
			}
		}
	}
}

func TestRulesAgreeWithTheStory(t *testing.T) {
	parsed, err := policy.Parse(policy.File{Name: "rules.yaml", Content: rules})
	if err != nil {
		t.Fatal(err)
	}
	for _, tenant := range []tenant{shop(), ci()} {
		if on, _ := parsed.Autopilot(tenant.name); on != tenant.autopilot {
			t.Errorf("autopilot for %s: %v", tenant.name, on)
		}
	}
}

func TestAddressToOpen(t *testing.T) {
	for listener, want := range map[string]string{
		"[::]:9202": "http://127.0.0.1:9202/", "0.0.0.0:80": "http://127.0.0.1:80/", "[::1]:9202": "http://[::1]:9202/",
	} {
		if got := reach(listener).String(); got != want {
			t.Errorf("%s: got %s, want %s", listener, got, want)
		}
	}
}
