package policy

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/series"
)

var (
	someName  = rapid.SampledFrom([]string{"__name__", "a", "b", "ab", "A", "x_a", "x_b", "é.z"})
	someValue = rapid.SampledFrom([]string{"", "a", "b", "A;b", "x_a", "É", "a\nb", "$1", "12:9100"})
	someRegex = rapid.SampledFrom([]string{
		"", ".*", "(.*)", "(.+)", "a|b", "x_(.*)", "(.)(.*)", "(.*);(.*)", "(?P<n>[ab]).*", "(?i)a", "__name__|a.*", `(\d+):\d+`, "(x_)?[ab]",
	})
	someTemplate = rapid.SampledFrom([]string{"", "a", "b", "new", "$1", "${1}b", "$2", "$n", "x_$1", "$$", "$0"})
)

func drawStep(t *rapid.T) map[string]any {
	action := rapid.SampledFrom(append([]string{"replace", "labelmap", "labelmap", "Replace"}, relabelActions...)).Draw(t, "action")
	s := map[string]any{"action": action}
	maybe := func(key string, g *rapid.Generator[string]) {
		if rapid.IntRange(0, 3).Draw(t, "has "+key) > 0 {
			s[key] = g.Draw(t, key)
		}
	}
	if !strings.HasPrefix(action, "label") {
		s["source_labels"] = rapid.SliceOfN(someName, 0, 3).Draw(t, "source_labels")
		s["target_label"] = rapid.OneOf(someName, someTemplate).Draw(t, "target_label")
	}
	if !strings.HasSuffix(action, "equal") {
		maybe("regex", someRegex)
	}
	switch action {
	case "replace", "Replace", "keep":
		maybe("separator", someValue)
		maybe("replacement", someTemplate)
	case "labelmap":
		maybe("replacement", someTemplate)
	case "hashmod":
		s["modulus"] = rapid.IntRange(0, 1000).Draw(t, "modulus")
	}
	return s
}

func TestRelabellingGivesPrometheusResults(t *testing.T) {
	for range 20 {
		rapid.Check(t, checkRelabelling)
	}
}

func checkRelabelling(t *rapid.T) {
	text, err := json.Marshal(rapid.SliceOfN(rapid.Custom(drawStep), 1, 5).Draw(t, "steps"))
	if err != nil {
		t.Fatal(err)
	}
	var configs []*relabel.Config
	theirErr := yaml.Unmarshal(text, &configs)
	for _, c := range configs {
		if theirErr == nil {
			theirErr = c.Validate(model.UTF8Validation)
		}
	}
	rules, ourErr := Parse(File{Name: "f", Content: fmt.Appendf(nil, "rewrites: [{name: r, relabel_configs: %s}]", text)})
	losesName := ourErr != nil && strings.Contains(ourErr.Error(), "removes __name__")
	if theirErr != nil || ourErr != nil && !losesName {
		if theirErr == nil || ourErr == nil {
			t.Fatalf("Prometheus says %v, and we say %v", theirErr, ourErr)
		}
		return
	}

	var plan Plan
	for range 8 {
		set := rapid.MapOfN(someName, someValue, 0, 6).Draw(t, "labels")
		set["__name__"] = someName.Draw(t, "metric")
		var pairs []string
		for name, value := range set {
			pairs = append(pairs, name, value)
		}
		builder := labels.NewBuilder(labels.FromMap(set).WithoutEmpty())
		want := "dropped"
		if relabel.ProcessBuilder(builder, configs...) && builder.Get("__name__") != "" {
			var result series.Labels
			builder.Range(func(l labels.Label) { result = append(result, series.Label{Name: l.Name, Value: l.Value}) })
			if result.Sort(); result[0].Name != "" {
				want = result.String()
			}
		}
		got := "dropped"
		if !losesName {
			if rules.For("").Plan(series.FromStrings(pairs...), &plan); plan.DroppedBy == nil {
				got = plan.Labels.String()
			}
		}
		if got != want {
			t.Fatalf("%s on %v\n got %s\nwant %s", text, set, got, want)
		}
	}
}

func TestLabelsMappedToOneNameEndAsInPrometheus(t *testing.T) {
	expect(t, mustParse(t, `
rewrites:
  - name: r
    relabel_configs:
      - {target_label: x_a, replacement: set last}
      - {action: labelmap, regex: 'x_.', replacement: z}`).For(""),
		`m{x_b="b"}`, `m{x_a="set last",x_b="b",z="set last"} via:r`)
}
