// Package scrape reads the series out of a scrape body.
//
// It takes the Prometheus text format and OpenMetrics alike, so that a file
// needs no content type. Prometheus's own parsers need one, refuse CRLF, give no
// line numbers and allocate for each series; the tests hold this one to their results.
package scrape

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// Line is a line that should hold a sample.
type Line struct {
	// Number counts from 1. End is the offset in the body after the line.
	Number, End int
	text        string
	// Family and Type are those of the last TYPE line.
	Family string
	Type   model.MetricType
	// bound is the label that holds a number, given the last TYPE line.
	bound string
}

// Lines yields the lines of a body that are neither blank nor comments.
func Lines(body string) iter.Seq[Line] {
	return func(yield func(Line) bool) {
		var line Line
		for text := range strings.Lines(body) {
			line.Number, line.End = line.Number+1, line.End+len(text)
			line.text = skipBlanks(strings.TrimRight(text, " \t\r\n"))
			if line.text == "" {
				continue
			}
			if line.text[0] != '#' {
				if !yield(line) {
					return
				}
			} else if family, metricType, ok := declaredType(line.text); ok {
				line.Family, line.Type, line.bound = family, model.MetricType(metricType), boundOf(metricType)
			}
		}
	}
}

// declaredType reads a comment of the form "# TYPE name type".
func declaredType(comment string) (family, metricType string, ok bool) {
	hash, rest := cutWord(comment)
	keyword, rest := cutWord(rest)
	at := strings.LastIndexAny(rest, " \t") + 1
	return strings.Trim(rest[:at], " \t\""), rest[at:], hash == "#" && keyword == "TYPE" && rest != ""
}

func boundOf(metricType string) string {
	switch metricType {
	case "histogram":
		return series.BucketLabel
	case "summary":
		return series.QuantileLabel
	}
	return ""
}

// Labels returns the line's series as Prometheus would store it, in buffer's memory.
func (line Line) Labels(buffer series.Labels) (series.Labels, error) {
	ls := buffer[:0]
	metric, rest := cutName(line.text)
	if metric != "" {
		ls = append(ls, series.Label{Name: series.NameLabel, Value: metric})
	} else if rest[0] != '{' {
		return nil, expected("a metric name", rest)
	}
	if inside, ok := strings.CutPrefix(skipBlanks(rest), "{"); ok {
		var err error
		if ls, rest, err = line.appendLabels(ls, inside); err != nil {
			return nil, err
		}
	} else if rest != "" && !isBlank(rest[0]) {
		return nil, expected("{ or a space after the metric name", rest)
	}
	if err := checkSample(rest); err != nil {
		return nil, err
	}
	if !utf8.ValidString(line.text) {
		return nil, errors.New("the line is not valid UTF-8")
	}
	return tidy(ls)
}

// appendLabels reads up to the closing brace, and returns what follows it.
func (line Line) appendLabels(ls series.Labels, text string) (_ series.Labels, rest string, err error) {
	for {
		text = skipBlanks(text)
		var name, value string
		quoted := strings.HasPrefix(text, `"`)
		switch {
		case strings.HasPrefix(text, "}"):
			return ls, text[1:], nil
		case quoted:
			if name, text, err = cutQuoted(text); err != nil {
				return nil, "", err
			}
		default:
			if name, text = cutName(text); name == "" {
				return nil, "", expected("a label name or }", text)
			}
		}
		text = skipBlanks(text)
		switch {
		case strings.HasPrefix(text, "="):
			if value, text, err = cutQuoted(skipBlanks(text[1:])); err != nil {
				return nil, "", err
			}
		case quoted:
			name, value = series.NameLabel, name
		default:
			return nil, "", expected("= after a label name", text)
		}
		if name == line.bound {
			if number, err := strconv.ParseFloat(value, 64); err == nil {
				value = labels.FormatOpenMetricsFloat(number)
			}
		}
		ls = append(ls, series.Label{Name: name, Value: value})
		text = strings.TrimPrefix(skipBlanks(text), ",")
	}
}

// checkSample checks the value and timestamp. An exemplar may follow them.
func checkSample(text string) error {
	value, rest := cutWord(text)
	if _, err := strconv.ParseFloat(value, 64); err != nil {
		return unexpected("a number as the sample's value", value)
	}
	if timestamp, after := cutWord(rest); timestamp != "" && timestamp != "#" {
		if _, err := strconv.ParseFloat(timestamp, 64); err != nil {
			return unexpected("a timestamp", timestamp)
		}
		rest = after
	}
	if word, _ := cutWord(rest); word != "" && word != "#" {
		return unexpected("the end of the line", word)
	}
	return nil
}

// unexpected is for a word after the labels, where OpenMetrics 2.0 has composite values and start timestamps.
func unexpected(what, found string) error {
	if strings.HasPrefix(found, "{count:") || strings.HasPrefix(found, "{gcount:") || strings.HasPrefix(found, "st@") {
		return errors.New("this is OpenMetrics 2.0, which can't be read: give the target's URL, or save its body in OpenMetrics 1.0 or the Prometheus text format")
	}
	return expected(what, found)
}

// tidy sorts the labels, checks them, and leaves out those with empty values.
func tidy(ls series.Labels) (series.Labels, error) {
	ls.Sort()
	kept, previous := ls[:0], ""
	for _, l := range ls {
		switch l.Name {
		case "":
			return nil, errors.New("a label has an empty name")
		case previous:
			return nil, fmt.Errorf("the label %.80q is given twice", l.Name)
		}
		if previous = l.Name; l.Value != "" {
			kept = append(kept, l)
		}
	}
	if kept.Metric() == "" {
		return nil, errors.New("the series has no metric name")
	}
	return kept, nil
}

func expected(what, found string) error {
	if found == "" {
		return fmt.Errorf("expected %s, but the line ends", what)
	}
	return fmt.Errorf("expected %s, but found %.30q", what, found)
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func skipBlanks(text string) string {
	for text != "" && isBlank(text[0]) {
		text = text[1:]
	}
	return text
}

func cutWord(text string) (word, rest string) {
	text = skipBlanks(text)
	end := 0
	for end < len(text) && !isBlank(text[end]) {
		end++
	}
	return text[:end], text[end:]
}

func cutName(text string) (name, rest string) {
	end := 0
	for ; end < len(text); end++ {
		c := text[end]
		if letter := c|0x20 >= 'a' && c|0x20 <= 'z'; !letter && c != '_' && c != ':' && (c < '0' || c > '9' || end == 0) {
			break
		}
	}
	return text[:end], text[end:]
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n")

func cutQuoted(text string) (content, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		return "", "", expected("a value in double quotes", text)
	}
	escaped := false
	for end := 1; end < len(text); end++ {
		switch text[end] {
		case '\\':
			escaped = true
			end++
		case '"':
			if content = text[1:end]; escaped {
				content = unescaper.Replace(content)
			}
			return content, text[end+1:], nil
		}
	}
	return "", "", expected("a closing double quote", "")
}
