package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/series"
)

func fixed(shape load.Shape) func(*fleet.Fleet) load.Shape {
	return func(*fleet.Fleet) load.Shape { return shape }
}

var longValues = recipe{name: "long-values", size: 0.2, cost: 3, shape: func(*fleet.Fleet) load.Shape {
	sets := labelSets(2, 500)
	return load.Shape{Extra: func(s fleet.Series) series.Labels { return sets[s.Group%len(sets)] }}
}}

var thirtyLabels = recipe{name: "thirty-labels", size: 0.2, cost: 3, shape: func(*fleet.Fleet) load.Shape {
	sets := labelSets(30, 12)
	return load.Shape{Extra: func(s fleet.Series) series.Labels { return sets[s.Group%len(sets)][:max(30-len(s.Labels), 0)] }}
}}

// labelSets returns some sets of the same labels, with random values of the given width.
func labelSets(labels, width int) []series.Labels {
	random := rand.New(rand.NewPCG(1, 1))
	sets := make([]series.Labels, 61)
	for i := range sets {
		for n := range labels {
			value := ""
			for len(value) < width {
				value += strconv.FormatUint(random.Uint64(), 36)
			}
			sets[i] = append(sets[i], series.Label{Name: fmt.Sprintf("resource_attribute_%02d", n), Value: value[:width]})
		}
	}
	return sets
}
