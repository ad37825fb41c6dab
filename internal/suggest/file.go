package suggest

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// file is the part of the rules format that suggestions use.
type file struct {
	Rewrites []rule       `yaml:"rewrites,omitempty"`
	Limits   []rule       `yaml:"limits,omitempty"`
	Merges   []mergeEntry `yaml:"merges,omitempty"`
}

type rule struct {
	Name       string    `yaml:"name"`
	Tenants    []quoted  `yaml:"tenants,omitempty,flow"`
	Match      string    `yaml:"match"`
	Except     []string  `yaml:"except,omitempty"`
	Drop       bool      `yaml:"drop,omitempty"`
	DropLabels []quoted  `yaml:"drop_labels,omitempty,flow"`
	Relabel    []relabel `yaml:"relabel_configs,omitempty"`
	Labels     []quoted  `yaml:"labels,omitempty,flow"`
	MaxValues  int       `yaml:"max_values,omitempty"`
	Overflow   string    `yaml:"overflow,omitempty"`
	MaxSeries  int       `yaml:"max_series,omitempty"`
}

type relabel struct {
	Action       string   `yaml:"action,omitempty"`
	SourceLabels []string `yaml:"source_labels,omitempty,flow"`
	Regex        quoted   `yaml:"regex,omitempty"`
	TargetLabel  string   `yaml:"target_label,omitempty"`
	Replacement  quoted   `yaml:"replacement,omitempty"`
}

type mergeEntry struct {
	Match string `yaml:"match"`
	As    string `yaml:"as"`
}

// String returns the file as YAML, or "" if it has no rule.
func (f file) String() string {
	if len(f.Rewrites)+len(f.Limits) == 0 {
		return ""
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(f); err != nil {
		return "# no rule could be written: " + err.Error() + "\n"
	}
	return text.String()
}

// quoted is a string that stays on one line, whatever it holds.
type quoted string

var plainWord = regexp.MustCompile(`^\w+$`)

func (q quoted) MarshalYAML() (any, error) {
	if plainWord.MatchString(string(q)) {
		return string(q), nil
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(q), Style: yaml.DoubleQuotedStyle}, nil
}

func quoteAll(texts []string) (all []quoted) {
	for _, text := range texts {
		all = append(all, quoted(text))
	}
	return all
}

// literal keeps a relabelling from expanding a "$" in its replacement.
func literal(text string) quoted { return quoted(strings.ReplaceAll(text, "$", "$$")) }
