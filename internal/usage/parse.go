package usage

import (
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/series"
)

// What stands in for a dashboard's variable while a query is parsed.
const (
	variable       = "__variable__"
	numberVariable = variable + "number__"
)

// Limits, far above real queries. Beyond them a query is only searched for names.
const (
	maxQueryBytes = 256 << 10
	maxNesting    = 2000
	// maxGuesses is how many variables are tried both as a metric and as a number.
	maxGuesses = 5
)

const quoted = `"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`"

var (
	variables = regexp.MustCompile(`\$(\w+)|\$\{(\w+)[^}]*\}|\[\[(\w+)(?::\w+)?\]\]`)
	// timeVariables are Grafana's own.
	timeVariables = regexp.MustCompile(`^__(range|interval|rate_interval|auto|from|to)`)
	tokens        = regexp.MustCompile(quoted + `|#.*|\[[^\]]*\]|\b(?i:offset)\s+-?[\w.]+|[\w.:]+`)
	durations     = regexp.MustCompile(`[\w.]*` + variable + `\w*`)
	number        = regexp.MustCompile(`^[\d.]+[smhdwy]?$`)

	labelValues  = regexp.MustCompile(`(?s)^label_values\s*\((?:(.+),)?\s*"?([^,"]+?)"?\s*\)$`)
	variableCall = regexp.MustCompile(`(?s)^(label_names|metrics|query_result)\s*\((.*)\)$`)

	promql = parser.NewParser(parser.Options{EnableExperimentalFunctions: true, EnableBinopFillModifiers: true})
)

// readsOf returns a query's selectors, and the reason if it had to guess at them.
func readsOf(q *Query) (reads []Read, doubt string) {
	if q.Missing != "" {
		return []Read{{Need: whole}}, q.Missing
	}
	text := markVariables(q.Expr, q.Numbers)
	if parts := labelValues.FindStringSubmatch(text); parts != nil {
		return readsOfLabelValues(strings.TrimSpace(parts[1]), parts[2])
	}
	switch parts := variableCall.FindStringSubmatch(text); {
	case parts == nil:
	case parts[1] == "metrics":
		pattern := &labels.Matcher{Type: labels.MatchRegexp, Value: ".*(?:" + parts[2] + ").*"}
		return []Read{{Selector: namesLike(pattern), Need: Need{Merge: AnyWay}}}, ""
	case strings.TrimSpace(parts[2]) == "":
		return []Read{{Need: whole}}, "it lists the labels of all series"
	default:
		text = parts[2]
	}
	return readsOfExpr(text, whole)
}

func markVariables(expr string, numbers []string) string {
	return variables.ReplaceAllStringFunc(strings.TrimSpace(expr), func(found string) string {
		name := strings.Join(variables.FindStringSubmatch(found)[1:], "")
		if slices.Contains(numbers, name) || timeVariables.MatchString(name) {
			return numberVariable
		}
		return variable
	})
}

// Parses reports whether a text is PromQL, apart from its variables.
func Parses(expr string) bool {
	_, err := parse(markVariables(expr, nil))
	return err == nil
}

func readsOfLabelValues(selector, label string) (reads []Read, doubt string) {
	need := Need{Merge: AnyWay, Labels: LabelsNamed(label)}
	if hasVariable(label) {
		need = whole
	}
	switch {
	case selector != "":
		return readsOfExpr(selector, need)
	case hasVariable(label):
		return []Read{{Need: whole}}, "its label is a variable"
	}
	having := Selector{labels.MustNewMatcher(labels.MatchNotEqual, label, "")}
	return []Read{{Selector: having, Need: need, ListsTargets: label == "job" || label == "instance"}}, ""
}

func readsOfExpr(text string, need Need) (reads []Read, doubt string) {
	expr, err := parse(text)
	if err != nil {
		return guessReads(text), "it doesn't parse: " + shown.Replace(err.Error())
	}
	var w walker
	w.walk(expr, need)
	if w.variableMetric || w.variableLabel {
		for i := range w.reads {
			w.reads[i].Need = whole
		}
	}
	if w.variableMetric {
		doubt = "its metric is a variable"
	}
	return w.reads, doubt
}

var shown = strings.NewReplacer(numberVariable, "$…", variable, "$…")

// parse takes a variable for a number only where it is known to be one, or where nothing else parses.
func parse(text string) (parser.Expr, error) {
	if len(text) > maxQueryBytes {
		return nil, fmt.Errorf("longer than %d KiB", maxQueryBytes>>10)
	}
	if strings.Count(text, "(") > maxNesting {
		return nil, fmt.Errorf("more than %d parentheses", maxNesting)
	}
	if !strings.Contains(text, variable) {
		return promql.ParseExpr(text)
	}
	filled, open := fill(text, 0)
	expr, err := promql.ParseExpr(filled)
	if err == nil || open > maxGuesses {
		return expr, err
	}
	for count := 1; count <= open; count++ {
		for numbers := uint(1); numbers < 1<<open; numbers++ {
			if bits.OnesCount(numbers) != count {
				continue
			}
			filled, _ = fill(text, numbers)
			if expr, err := promql.ParseExpr(filled); err == nil {
				return expr, nil
			}
		}
	}
	return nil, err
}

// fill puts in durations and numbers for variables. open counts the variables that
// might be names, and of those the ones whose bit is set in numbers become numbers.
func fill(text string, numbers uint) (filled string, open int) {
	filled = tokens.ReplaceAllStringFunc(text, func(token string) string {
		switch {
		case !strings.Contains(token, variable) || strings.ContainsAny(token[:1], "\"'`#"):
			return token
		case token[0] == '[' || strings.ContainsAny(token, " \t\r\n"):
			return durations.ReplaceAllString(token, "5m")
		case number.MatchString(strings.ReplaceAll(token, numberVariable, "1")):
			return "1"
		}
		if open++; numbers>>(open-1)&1 == 1 {
			return "1"
		}
		return token
	})
	return filled, open
}

var anyText = strings.NewReplacer(numberVariable, ".*", variable, ".*")

// namesLike returns a selector of all the names that a matcher with variables might accept.
func namesLike(m *labels.Matcher) Selector {
	pattern := m.Value
	if m.Type == labels.MatchEqual {
		pattern = regexp.QuoteMeta(pattern)
	}
	like, err := labels.NewMatcher(labels.MatchRegexp, series.NameLabel, anyText.Replace(pattern))
	negated := m.Type == labels.MatchNotEqual || m.Type == labels.MatchNotRegexp
	if err != nil || negated || like.Value == ".*" || strings.Contains(m.Value, "{{") {
		return nil
	}
	return Selector{like}
}
