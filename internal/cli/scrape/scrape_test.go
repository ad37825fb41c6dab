package scrape

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/textparse"

	"github.com/cardguard/cardguard/series"
)

const textBody = `# HELP rpc_seconds How long calls take.
# TYPE rpc_seconds histogram
rpc_seconds_bucket{le="1",method="get"} 1
rpc_seconds_bucket{le="+Inf",method="get",} 2 1700000000000
rpc_seconds_sum { method = "get" } NaN
# TYPE plain gauge
plain{le="1",Z="}",empty="",text="a \"b\" \\n\n\d # é"} -Inf
{"dotted.name","a b"="c"} 1e3
ns:rule:rate5m	0
`

const openMetricsBody = `# TYPE calls counter
calls_total{a="b"} 1 1700000000.5 # {trace_id="x"} 1 1700000000.1
calls_created{a="b"} 1700000000
# TYPE wait summary
wait{quantile="1"} 3
# TYPE build info
build_info{version="1"} 1
# EOF
`

func ours(body string) (all []string, err error) {
	for line := range Lines(body) {
		ls, err := line.Labels(nil)
		if err != nil {
			return nil, err
		}
		all = append(all, ls.String())
	}
	return all, nil
}

// theirs also fails where a scrape would fail after parsing.
func theirs(parser textparse.Parser) (all []string, err error) {
	for {
		entry, err := parser.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		if entry != textparse.EntrySeries {
			continue
		}
		var parsed labels.Labels
		parser.Labels(&parsed)
		var pairs []string
		parsed.Range(func(l labels.Label) { pairs = append(pairs, l.Name, l.Value) })
		if _, twice := parsed.HasDuplicateLabelNames(); twice || pairs[0] == "" || parsed.Get(series.NameLabel) == "" {
			return nil, errors.New("invalid series")
		}
		all = append(all, series.FromStrings(pairs...).String())
	}
}

func prometheusParsers(body string) []textparse.Parser {
	return []textparse.Parser{
		textparse.NewPromParser([]byte(body), labels.NewSymbolTable(), false),
		textparse.NewOpenMetricsParser([]byte(body), labels.NewSymbolTable()),
	}
}

func TestBothFormatsReadAsInPrometheusHoweverTheyWereSaved(t *testing.T) {
	for i, body := range []string{textBody, openMetricsBody} {
		want, err := theirs(prometheusParsers(body)[i])
		if err != nil || len(want) < 4 {
			t.Fatalf("Prometheus read %q, %v", want, err)
		}
		for _, saved := range []string{
			body,
			strings.ReplaceAll(body, "\n", "\r\n"),
			strings.ReplaceAll(body, "\n", " \n\n\t"),
			strings.TrimSpace(body),
		} {
			if got, err := ours(saved); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q\n got %q, %v\nwant %q", saved, got, err, want)
			}
		}
	}
}

var badLines = map[string]string{
	`<html>`:        "a metric name",
	`a.b 1`:         "{ or a space",
	`a`:             "a number",
	`a{b="c"} 1,5`:  "a number",
	`a 1 yesterday`: "a timestamp",
	`a 1 st@5.0`:    "OpenMetrics 2.0",
	`a 1 2 st@1`:    "OpenMetrics 2.0",
	`a{b="c"} {count:1,sum:1,bucket:[+Inf:1]}`: "OpenMetrics 2.0",
	`a 1 2 3`:              "the end of the line",
	"a 1\rb 2":             "a number",
	`a{b=c} 1`:             "double quotes",
	`a{b="c\"} 1`:          "closing double quote",
	`a{b="c"`:              "a label name or }",
	`a{b} 1`:               "= after",
	`a{b="",b="2"} 1`:      "twice",
	`a{"b"} 1`:             "twice",
	`a{""="1"} 1`:          "empty name",
	`{b="1"} 1`:            "no metric name",
	"a{b=\"caf\xe9\"} 1":   "UTF-8",
	"\x1f\x8b\x08\x00gzip": "a metric name",
}

func TestBadLinesNameTheirCause(t *testing.T) {
	for text, want := range badLines {
		lines := slices.Collect(Lines("# comment\n\n" + text + "\n"))
		if _, err := lines[0].Labels(nil); lines[0].Number != 3 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q on line %d: got %v, want %s", text, lines[0].Number, err, want)
		}
	}
}

// FuzzLines holds that what both we and Prometheus accept is the same series.
func FuzzLines(f *testing.F) {
	f.Add(textBody)
	f.Add(openMetricsBody)
	for text := range badLines {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, body string) {
		got, err := ours(body)
		// Prometheus stops at a zero byte, keeps an indent as part of the metric
		// name, and lets quoted text run on over lines.
		if err != nil || strings.Contains(body, "\x00") || slices.ContainsFunc(strings.Split(body, "\n"), func(line string) bool {
			return line != skipBlanks(line) || strings.HasPrefix(line, "#") && strings.Contains(line, `"`)
		}) {
			return
		}
		for _, parser := range prometheusParsers(body) {
			if want, err := theirs(parser); err == nil && !slices.Equal(got, want) {
				t.Fatalf("\n got %q\nwant %q", got, want)
			}
		}
	})
}
