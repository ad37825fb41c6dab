package policy

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// reader turns the YAML nodes of one file into rules. It keeps the first
// mistake and goes on with zero values, so that its callers read straight through.
type reader struct {
	file    string
	rules   *Rules
	err     error
	entries int
}

// field is a value under a key. The zero field is an absent one.
type field struct {
	key  string
	line int
	node *yaml.Node
}

func (f field) present() bool { return f.node != nil }

func (f field) null() bool { return f.node == nil || f.node.ShortTag() == "!!null" }

func newField(key string, line int, n *yaml.Node) field {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return field{key: key, line: line, node: n}
}

func (r *reader) at(f field) position { return position{r.file, f.line} }

func (r *reader) fail(f field, format string, args ...any) {
	if r.err == nil {
		r.err = r.at(f).errorf(format, args...)
	}
}

// operatorKeys are the Prometheus Operator's spellings, so that its blocks can be pasted.
var operatorKeys = map[string]string{
	"sourceLabels":        "source_labels",
	"targetLabel":         "target_label",
	"relabelings":         "relabel_configs",
	"metricRelabelings":   "relabel_configs",
	"writeRelabelConfigs": "relabel_configs",
}

// mapping returns the fields of a mapping that may have the known keys.
func (r *reader) mapping(f field, what string, known ...string) map[string]field {
	fields := map[string]field{}
	if f.node.Kind != yaml.MappingNode {
		r.fail(f, "%s must be a mapping, with keys among %s", what, strings.Join(known, ", "))
		return fields
	}
	var bases []field
	for pair := range slices.Chunk(f.node.Content, 2) {
		key := newField("", pair[0].Line, pair[0]).node
		value := newField(key.Value, pair[0].Line, pair[1])
		name := key.Value
		if usual := operatorKeys[name]; usual != "" && slices.Contains(known, usual) {
			name = usual
		}
		switch first, twice := fields[name]; {
		case key.ShortTag() == "!!merge" && value.node.Kind == yaml.SequenceNode:
			bases = append(bases, r.list(value)...)
		case key.ShortTag() == "!!merge":
			bases = append(bases, value)
		case twice:
			r.fail(value, "the key %q is given twice, first on line %d", key.Value, first.line)
		case !slices.Contains(known, name):
			r.fail(value, "unknown key %q in %s; %s", key.Value, what, suggest(key.Value, known))
		default:
			fields[name] = value
		}
	}
	for _, base := range bases {
		for key, value := range r.mapping(base, what, known...) {
			if !fields[key].present() {
				fields[key] = value
			}
		}
	}
	return fields
}

// list returns the items of a list, each under the list's key.
func (r *reader) list(f field) []field {
	if f.null() || r.err != nil {
		return nil
	}
	if f.node.Kind != yaml.SequenceNode {
		r.fail(f, `%s must be a list: put its items in [ ], or each on a line after "- "`, f.key)
		return nil
	}
	items := make([]field, len(f.node.Content))
	for i, n := range f.node.Content {
		items[i] = newField(f.key, n.Line, n)
	}
	return items
}

// filledList is for lists where no items would be a rule without effect.
func (r *reader) filledList(f field) []field {
	items := r.list(f)
	if f.present() && len(items) == 0 {
		r.fail(f, "%s is empty: fill it in or leave it out", f.key)
	}
	return items
}

// textOrNull returns a scalar as it is written, so that 007 stays 007.
func (r *reader) textOrNull(f field) string {
	switch {
	case f.null():
		return ""
	case f.node.Kind != yaml.ScalarNode:
		r.fail(f, "%s must be one text here; if it starts with { or [, put it in single quotes", f.key)
	case !strings.HasPrefix(f.node.ShortTag(), "!!") || f.node.ShortTag() == "!!binary":
		r.fail(f, "%s starts with the YAML tag %q; put it in single quotes", f.key, f.node.Tag)
	}
	return f.node.Value
}

func (r *reader) text(f field) string {
	if f.present() && f.null() {
		r.fail(f, "%s has no value", f.key)
	}
	return r.textOrNull(f)
}

// choice returns the index of a word among choices, in any letter case.
func (r *reader) choice(f field, choices ...string) int {
	word := r.text(f)
	i := slices.Index(choices, strings.ToLower(word))
	if i < 0 {
		r.fail(f, "%s can't be %q; %s", f.key, word, suggest(word, choices))
	}
	return max(i, 0)
}

func (r *reader) flag(f field) bool {
	if !f.present() {
		return false
	}
	word := r.text(f)
	switch strings.ToLower(word) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		r.fail(f, "%s must be true or false, not %q", f.key, word)
	}
	return false
}

// wholeNumber leaves out what YAML and a person would read differently, such as
// 010 and 10.000. Templates print large numbers as 1e+06.
var wholeNumber = regexp.MustCompile(`^(0|[1-9](_?\d)*|[1-9](\.\d+)?[eE]\+?\d+)$`)

func (r *reader) count(f field) int {
	text := r.text(f)
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if !wholeNumber.MatchString(text) || err != nil || n != math.Trunc(n) || n >= 1<<53 {
		r.fail(f, "%s must be a whole number from 0 to 2^53, such as 10000 or 10_000, not %q", f.key, text)
		return 0
	}
	return int(n)
}

// suggest names the choice that a wrong word was probably meant to be, or else all of them.
func suggest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, least := "", min(3, 1+len(word)/2)
	for _, choice := range choices {
		if len(word) > 2*len(choice) {
			continue
		}
		if d := editDistance(word, choice); d < least {
			best, least = choice, d
		}
	}
	if best == "" {
		return "use one of " + strings.Join(choices, ", ")
	}
	return "did you mean " + strconv.Quote(best) + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
