package heavyhitters_test

import (
	"fmt"

	"github.com/cardguard/cardguard/heavyhitters"
)

func ExampleCountMin() {
	counts := heavyhitters.NewCountMin(heavyhitters.Accuracy{Epsilon: 0.001, Delta: 0.01}, 1)
	counts.Add("/login", 3)
	counts.Add("/login", 4)
	fmt.Println(counts.Count("/login"), counts.Count("/logout"))
	// Output: 7 0
}

func ExampleTopK() {
	top := heavyhitters.NewTopK(2, heavyhitters.Accuracy{Epsilon: 0.001, Delta: 0.01}, 1)
	for _, status := range []string{"200", "404", "200", "500", "404", "200"} {
		top.Add(status, 1)
	}
	fmt.Println(top.Top())
	// Output: [{200 3} {404 2}]
}
