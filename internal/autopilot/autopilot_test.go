package autopilot

import (
	"log/slog"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

const (
	merges = "rewrites: [{name: f, match: a_total, drop_labels: [user]}]"
	drops  = "rewrites: [{name: f, match: a_bytes, drop: true}]"
)

func TestARuleLastsAWindowLongerThanItsFinding(t *testing.T) {
	p := New("", slog.New(slog.DiscardHandler))
	for _, step := range []struct {
		tick   uint64
		rules  string
		offers map[string]Offer
		want   string
	}{
		{0, "#", map[string]Offer{"f": {Lossless: merges, WithDrops: merges}}, ""},
		{1, "autopilot: {tenants: [other]}", map[string]Offer{"f": {Lossless: merges, WithDrops: merges}}, ""},
		{2, "autopilot: {}", map[string]Offer{"f": {WithDrops: drops}}, ""},
		{3, "autopilot: {allow_drops: true}", map[string]Offer{"f": {WithDrops: drops}}, drops},
		{4, "autopilot: {}", map[string]Offer{"f": {WithDrops: drops}}, ""},
		{5, "autopilot: {}", map[string]Offer{"f": {Lossless: merges, WithDrops: merges}}, merges},
		{500, "autopilot: {}", map[string]Offer{"f": {}}, merges},
		{501, "autopilot: {}", nil, merges},
		{500 + window.TicksPerWindow, "autopilot: {}", nil, merges},
		{501 + window.TicksPerWindow, "autopilot: {}", nil, ""},
		{600, "autopilot: {}", map[string]Offer{"f": {Lossless: merges}}, merges},
		{601, "autopilot: {}", nil, merges},
		{602, "autopilot: {}", map[string]Offer{"f": {Lossless: merges}}, merges},
		{700, "autopilot: {}", map[string]Offer{"f": {Lossless: merges}}, merges},
		{701, "autopilot: {}", map[string]Offer{"f": {WithDrops: drops, Unmergeable: true}}, ""},
	} {
		rules, err := policy.Parse(policy.File{Content: []byte(step.rules)})
		if err != nil {
			t.Fatal(err)
		}
		p.Steer(rules, step.offers, step.tick)

		// Each step is taken by a guard that has just started.
		saved, err := p.MarshalBinary()
		if err != nil {
			t.Fatal(err)
		}
		p = New("", slog.New(slog.DiscardHandler))
		if _, err := p.Load(saved); err != nil {
			t.Fatal(err)
		}
		if f := p.Mark(rules, []report.Finding{{ID: "f"}})[0]; f.AutopilotRule != step.want || f.Autopilot != (len(p.Suggestions()) == 1) {
			t.Errorf("at %d the rule is %q, want %q", step.tick, f.AutopilotRule, step.want)
		}
	}
}
