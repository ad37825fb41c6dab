package sources

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/util/strutil"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cardguard/cardguard/internal/usage"
)

const (
	// maxDocumentBytes is for one dashboard, YAML file or list. A query log may be of any size.
	maxDocumentBytes = 64 << 20
	// maxDepth is how deep files may lie within files, as in a ConfigMap.
	maxDepth = 4
	// maxLines is how many lines one query in a list may have.
	maxLines = 100
)

var (
	errTooLarge = fmt.Errorf("larger than %d MiB", maxDocumentBytes>>20)

	likeJSON = regexp.MustCompile(`^\s*(\{\s*"[^"]*"\s*:|\[\s*[{"])`)
	likeYAML = regexp.MustCompile(`(?m)^(---|(groups|apiVersion|kind|items|panels):(\s|$))`)
)

// readText reads a file of any kind. Its name says which, and else its first bytes do.
func (c *collector) readText(from io.Reader, name string, named bool, depth int) error {
	if depth > maxDepth {
		return errors.New("files lie too deep within files")
	}
	limited := &io.LimitedReader{R: from, N: maxDocumentBytes}
	r := bufio.NewReaderSize(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)), 64<<10)
	start, _ := r.Peek(r.Size())
	kind := strings.ToLower(path.Ext(name))
	isStructured := kind == ".json" || kind == ".yaml" || kind == ".yml"

	var err error
	switch {
	case kind == ".gz":
		var unzipped io.Reader
		if unzipped, err = gzip.NewReader(r); err == nil {
			err = c.readText(unzipped, name[:len(name)-len(kind)], named, depth+1)
		}
	case isStructured && len(bytes.TrimSpace(start)) == 0 && depth == 0:
		return errors.New("the file is empty")
	case kind == ".md" && !named:
	case kind == ".json", likeJSON.Match(start) && !isStructured:
		err = c.readJSON(r, limited, depth)
	case isStructured, likeYAML.Match(start):
		err = c.readYAML(r, depth)
	case bytes.IndexByte(start, 0) >= 0 && named:
		return errors.New("not a text file")
	case bytes.IndexByte(start, 0) < 0:
		err = c.readList(r, named || slices.Contains([]string{".txt", ".promql"}, kind))
	}
	if limited.N <= 0 {
		return errTooLarge
	}
	return err
}

// readJSON reads one value or, as in a query log, many. The limit is for each.
func (c *collector) readJSON(r io.Reader, limit *io.LimitedReader, depth int) error {
	decoder := json.NewDecoder(r)
	for isLog := false; ; limit.N = maxDocumentBytes {
		var value any
		err := decoder.Decode(&value)
		// A log's last line may be half written.
		if errors.Is(err, io.EOF) || isLog && errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
		} else if err != nil {
			return fmt.Errorf("not valid JSON: %w", err)
		}
		isLog = objectOf(value).object("params") != nil
		if err := c.readDocument(value, depth); err != nil {
			return err
		}
	}
}

func (c *collector) readYAML(r io.Reader, depth int) error {
	for decoder := yaml.NewDecoder(r); ; {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := c.readDocument(value, depth); err != nil {
			return err
		}
	}
}

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// The brackets in these don't count.
	stringsAndComments = regexp.MustCompile(literal + `|'(?:\\.|[^'\\])*'|#.*`)
	// An operator or a keyword shows that a query goes on over a line's end.
	endsOpen   = regexp.MustCompile(`(?i)([-+*/%^=<>,]|\b(and|or|unless|bool|by|without|on|ignoring|group_left|group_right)\s*(\([^()]*\))?)$`)
	startsOpen = regexp.MustCompile(`(?i)^([-+*/%^=!<>]|(and|or|unless|by|without|on|ignoring|group_left|group_right|offset)\b)`)
)

// readList reads a query from each line, or from several where only they together parse.
// Unless the file is surely a list, it is taken for one only if most of it parses.
func (c *collector) readList(r io.Reader, surely bool) error {
	text, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	lines := strings.Split(lineEnds.Replace(string(text)), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	var queries []usage.Query
	for i := 0; i < len(lines); i++ {
		if lines[i] == "" || lines[i][0] == '#' {
			continue
		}
		n := linesOfQuery(lines[i:min(i+maxLines, len(lines))])
		expr := strings.Join(lines[i:i+n], "\n")
		// In quotes, as jq prints it, a query would parse as a string, which reads nothing.
		if unquoted, err := strutil.Unquote(expr); err == nil {
			expr = unquoted
		}
		queries = append(queries, usage.Query{Name: fmt.Sprintf("line %d of %s", i+1, path.Base(c.source)), Expr: expr})
		i += n - 1
	}
	if !surely && 2*len(slices.DeleteFunc(slices.Clone(queries), func(q usage.Query) bool { return usage.Parses(q.Expr) })) >= len(queries) {
		return nil
	}
	for _, q := range queries {
		c.add(q)
	}
	return nil
}

// linesOfQuery returns how many lines the first query has. Blank lines and comments don't end one.
func linesOfQuery(lines []string) (n int) {
	n, open, previous := 1, 0, ""
	for i, line := range lines {
		if line == "" || line[0] == '#' {
			continue
		}
		code := strings.TrimSpace(stringsAndComments.ReplaceAllString(line, ""))
		if i > 0 && open <= 0 && !endsOpen.MatchString(previous) && !startsOpen.MatchString(code) {
			break
		}
		previous = code
		open += strings.Count(code, "(") + strings.Count(code, "{") - strings.Count(code, ")") - strings.Count(code, "}")
		if i > 0 && open == 0 && usage.Parses(strings.Join(lines[:i+1], "\n")) {
			n = i + 1
		}
	}
	return n
}
