package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/series"
)

// scope is the series and tenants that a rule applies to.
type scope struct {
	match   selector
	except  []selector
	tenants tenants
}

// tenants lists some tenants, or is nil for all.
type tenants []string

func (t tenants) include(tenant string) bool { return t == nil || slices.Contains(t, tenant) }

// selector is a PromQL selector, split so that the metric name can be judged
// once for all of its series. The zero selector matches everything.
type selector struct {
	text   string
	names  []nameMatcher
	labels []*labels.Matcher
}

type nameMatcher struct {
	*labels.Matcher
	// family is set where naming a histogram or summary, or one of its parts,
	// stands for all its parts.
	family string
}

// nameMode says how a selector's = and != read a metric name.
type nameMode bool

const (
	literalNames  nameMode = false
	wholeFamilies nameMode = true
)

func parseMatchers(text string) ([]*labels.Matcher, error) {
	return parser.NewParser(parser.Options{}).ParseMetricSelector(text)
}

func parseSelector(text string, mode nameMode) (selector, error) {
	matchers, err := parseMatchers(text)
	if err != nil {
		return selector{}, err
	}
	var s selector
	texts := make([]string, len(matchers))
	for i, m := range matchers {
		texts[i] = m.String()
		switch {
		case m.Name != series.NameLabel:
			s.labels = append(s.labels, m)
		case mode == wholeFamilies && (m.Type == labels.MatchEqual || m.Type == labels.MatchNotEqual):
			s.names = append(s.names, nameMatcher{Matcher: m, family: series.PartOfName(m.Value).Family})
		default:
			s.names = append(s.names, nameMatcher{Matcher: m})
		}
	}
	s.text = strings.Join(texts, ",")
	return s, nil
}

func (s *selector) acceptsName(metric string, part series.Part) bool {
	for _, m := range s.names {
		if m.family != "" && part.Kind != series.NotAPart && (part.Family == m.Value || part.Family == m.family) {
			if m.Type == labels.MatchNotEqual {
				return false
			}
		} else if !m.Matches(metric) {
			return false
		}
	}
	return true
}

// onlyNames returns the metric and family names outside which the selector
// matches nothing, or nil if there is no such list.
func (s *selector) onlyNames() []string {
	for _, m := range s.names {
		switch {
		case m.Type == labels.MatchEqual && m.family != "" && m.family != m.Value:
			return []string{m.Value, m.family}
		case m.Type == labels.MatchEqual:
			return []string{m.Value}
		case m.Type == labels.MatchRegexp && len(m.SetMatches()) > 0:
			return m.SetMatches()
		}
	}
	return nil
}

func matchAll(matchers []*labels.Matcher, ls series.Labels) bool {
	for _, m := range matchers {
		if !m.Matches(ls.Get(m.Name)) {
			return false
		}
	}
	return true
}

// ParseSeries reads one full label set, such as up{job="api",instance="a:80"}.
func ParseSeries(selector string) (series.Labels, error) {
	matchers, err := parseMatchers(selector)
	if err != nil {
		return nil, fmt.Errorf(`not a series such as up{job="api"}: %w`, err)
	}
	var ls series.Labels
	for _, m := range matchers {
		switch {
		case m.Type != labels.MatchEqual:
			return nil, fmt.Errorf("%s selects many series: give each label of one series with =", m)
		case m.Name == "" || !utf8.ValidString(m.Name) || !utf8.ValidString(m.Value):
			return nil, fmt.Errorf("%s is not a valid label", m)
		}
		ls = append(ls, series.Label{Name: m.Name, Value: m.Value})
	}
	ls.Sort()
	for i := 1; i < len(ls); i++ {
		if ls[i].Name == ls[i-1].Name {
			return nil, fmt.Errorf("the label %q is given twice", ls[i].Name)
		}
	}
	if ls.Metric() == "" {
		return nil, errors.New("the series has no metric name")
	}
	return slices.DeleteFunc(ls, func(l series.Label) bool { return l.Value == "" }), nil
}

func (s *selector) matchers() []*labels.Matcher {
	all := slices.Clone(s.labels)
	for _, m := range s.names {
		all = append(all, m.Matcher)
	}
	return all
}
