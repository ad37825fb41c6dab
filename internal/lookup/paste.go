// Package lookup finds the series that a person means: it reads a series as it
// is pasted from other tools, and completes it from the series that the guard has met.
package lookup

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

const maxPasteBytes = 256 << 10

const (
	quoted = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`
	// number also takes what a table makes of a value, as in 1,024 or 3.5 K.
	number = `(?i:[-+]?(?:\d|\.\d|nan\b|inf\b)|\{count:)`
)

var (
	// A text field joins lines with a space, so a comment ends where its series begins.
	comments = regexp.MustCompile(`^(?:#\s*(?:TYPE\s+(?:` + quoted + `|\S+)\s+\S+|HELP\s.*?\s#\s*TYPE\s+(?:` + quoted + `|\S+)\s+\S+|[^\n]*\n)\s*)+`)
	// row is a series, and then nothing or a value, as /federate, promtool and tables print it.
	row = regexp.MustCompile(`^((?:[\w:]*\s*\{(?:` + quoted + `|[^"'}])*\})|[a-zA-Z_:][\w:]*)(?:["'\x60,;|\s]*$|(?:[\s|,]+|\s*=>\s*)` + number + `)`)

	typography = strings.NewReplacer("\u201c", `"`, "\u201d", `"`, "\u201e", `"`, "\u00a0", " ")
)

// Parse reads one series: a selector, a line of /federate or of a scrape, a row of a
// table with its value, or the JSON of Prometheus's API. Of several lines it reads the first.
func Parse(pasted string) (series.Labels, error) {
	if len(pasted) > maxPasteBytes {
		return nil, fmt.Errorf("the text has %d bytes, over the limit of %d for one series", len(pasted), maxPasteBytes)
	}
	text := strings.TrimSpace(strings.TrimPrefix(pasted, "\ufeff"))
	ls, err := policy.ParseSeries(text)
	if err == nil {
		return ls, nil
	}
	if selector := fromJSON(text); selector != "" {
		return policy.ParseSeries(selector)
	}
	// Curly quotes may be part of a value, so they are straightened only if all else fails.
	for _, text := range []string{text, typography.Replace(text)} {
		text = strings.TrimLeft(comments.ReplaceAllString(text, ""), "\"'`| \t\r\n")
		if found := row.FindStringSubmatch(text); found != nil {
			if ls, err = policy.ParseSeries(found[1]); err == nil {
				return ls, nil
			}
		}
	}
	return nil, err
}

func fromJSON(text string) (selector string) {
	var result struct{ Metric map[string]string }
	if json.Unmarshal([]byte(text), &result) != nil || result.Metric == nil {
		if json.Unmarshal([]byte(text), &result.Metric) != nil {
			return ""
		}
	}
	return labelsOf(result.Metric).String()
}

func labelsOf(values map[string]string) (ls series.Labels) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != "" {
			ls = append(ls, series.Label{Name: name, Value: values[name]})
		}
	}
	return ls
}
