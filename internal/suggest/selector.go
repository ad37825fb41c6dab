package suggest

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// Matcher selects the series that have one of a few values. The value "" selects those without the label.
type Matcher struct {
	Label  string
	Values []string
}

func (m Matcher) String() string {
	if len(m.Values) == 1 {
		return Term(m.Label, "=", m.Values[0])
	}
	return Term(m.Label, "=~", AnyOf(m.Values))
}

// Term returns one matcher of a selector.
func Term(label, operator, value string) string {
	// PromQL takes a bare U+FFFD for invalid UTF-8.
	return strings.ReplaceAll(series.QuoteName(label)+operator+strconv.Quote(value), "\ufffd", `\ufffd`)
}

// Terms returns the matchers that have values, as text.
func Terms(matchers ...Matcher) (terms []string) {
	for _, m := range matchers {
		if len(m.Values) > 0 {
			terms = append(terms, m.String())
		}
	}
	return terms
}

// Selector joins terms.
func Selector(terms ...string) string { return "{" + strings.Join(terms, ",") + "}" }

// AnyOf returns a regular expression for exactly these values.
func AnyOf(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = regexp.QuoteMeta(value)
	}
	return strings.Join(quoted, "|")
}
