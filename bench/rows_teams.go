package main

import (
	"context"
	"fmt"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/series"
)

// manyTeams sends the same requests to two guards, which differ in the label that they take for the team.
func manyTeams(ctx context.Context, b *bench) error {
	teams := max(1, b.series/100)
	many, _ := b.passing(recipe{name: "teams", cost: 1.25, shape: func(f *fleet.Fleet) load.Shape {
		return load.Shape{Extra: func(s fleet.Series) series.Labels {
			return series.FromStrings("company", "acme", "team", fmt.Sprintf("team-%05d", s.Group*teams/f.Len()))
		}}
	}})
	one := many
	many.proxy.args = []string{"--team.label=team"}
	one.name, one.proxy.title, one.proxy.args = "one-team", "one team", []string{"--team.label=company"}
	return b.compare(ctx, fmt.Sprintf("%d teams", teams), many, one, timesTheCPU(1.1))
}
