package review

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/policy"
)

func TestWhichLabelsLookLikeIDs(t *testing.T) {
	rules, err := policy.Parse(policy.File{Name: "r.yaml", Content: []byte(`rewrites: [{name: r, match: fixed, drop_labels: [who]}]`)})
	if err != nil {
		t.Fatal(err)
	}
	for format, want := range map[string]string{
		`m{who="123e4567-e89b-12d3-a456-42661417400%d"}`:        "UUIDs",
		`m{who="ann%d@example.org"}`:                            "email addresses",
		`m{path="/orders/184%d/items"}`:                         "paths with a number",
		`m{path="/search?q=%d"}`:                                "or a query",
		`m{at="2027-01-02T10:0%d:00Z"}`:                         "times",
		`m{order="ord-8812345%d"}`:                              "long numbers",
		`m{t="4bf92f3577b34da6a3ce929d0e0e473%d"}`:              "hashes",
		`m{userId="7",n="%d"}`:                                  "its name says so",
		`m{code="50%d",cpu="1",path="/api/v1/orders/:id"}`:      "",
		`m_bucket{le="1000000%d"}`:                              "",
		`m{commit="4bf92f3577b34da6a3ce929d0e0e4736",n="%d"}`:   "",
		`pod_info{uid="123e4567-e89b-12d3-a456-42661417400%d"}`: "",
		`fixed{who="ann%d@example.org"}`:                        "",
	} {
		body := fetch.Body{Text: fmt.Sprintf(format+" 1\n", 1) + fmt.Sprintf(format+" 1\n", 2) + fmt.Sprintf(format+" 1\n", 3)}
		if got := strings.Join(IDWarnings([]fetch.Body{body}, nil, rules.For("")), " "); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: %q, want %q", format, got, want)
		}
	}
}
