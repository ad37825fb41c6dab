// Package sources finds queries where people keep them: in Grafana dashboards, rule
// files, query logs and plain lists, and behind the APIs of Grafana and of rulers.
package sources

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/usage"
)

// maxQueries is far above what any Grafana holds, though a query log can reach it.
const maxQueries = 200_000

// Config says where the queries are.
type Config struct {
	// Sources are files, folders, globs and URLs.
	Sources []string
	// HTTPFile holds TLS settings, credentials and headers for the URLs. It may be "".
	HTTPFile string
	// Exclude, unless nil, leaves out the queries whose names it matches.
	Exclude *regexp.Regexp
}

// Read returns the queries of all sources. It fails if any source does, or holds no
// query, since advice that overlooks a dashboard would break it.
func (c Config) Read(ctx context.Context) ([]usage.Query, error) {
	found := newCollector()
	for _, source := range c.Sources {
		var err error
		before := found.met
		if strings.Contains(source, "://") {
			source, err = found.readURL(ctx, source, c.HTTPFile)
		} else {
			err = found.readPath(source)
		}
		switch {
		case err != nil:
			return nil, err
		case found.met == before:
			return nil, fmt.Errorf("%s: holds no PromQL queries", source)
		case len(found.queries) > maxQueries:
			return nil, fmt.Errorf("%s: more than %d different queries", source, maxQueries)
		}
	}
	for _, panel := range found.unresolved() {
		found.add(panel.Query)
	}
	queries := slices.DeleteFunc(found.queries, func(q usage.Query) bool { return c.Exclude != nil && c.Exclude.MatchString(q.Name) })
	if len(queries) == 0 {
		return nil, errors.New("--queries.exclude leaves no query")
	}
	return queries, nil
}

// collector gathers queries.
type collector struct {
	queries []usage.Query
	seen    map[queryKey]int
	// met counts the repeats too.
	met int

	// source is the file or URL that is being read.
	source string
	// datasources gives the type for the name or uid of each data source of the Grafana that is being read.
	datasources map[string]string

	// library holds the uids of the library panels that were read, and references the places that use one.
	library    map[string]bool
	references []reference
}

func newCollector() *collector {
	return &collector{seen: map[queryKey]int{}, library: map[string]bool{}}
}

type queryKey struct{ name, source, expr string }

// reference is a panel that has its queries in the library.
type reference struct {
	uid string
	usage.Query
}

func (c *collector) add(q usage.Query) {
	if q.Expr = strings.TrimSpace(strings.ReplaceAll(q.Expr, "\r\n", "\n")); q.Expr == "" && q.Missing == "" {
		return
	}
	if c.met++; q.Source == "" {
		q.Source = c.source
	}
	key := queryKey{q.Name, q.Source, q.Expr}
	if i, ok := c.seen[key]; ok {
		first := &c.queries[i]
		first.Shown = usage.LabelsNamed(slices.Concat(first.Shown, q.Shown)...).Names
		first.Filters = usage.LabelsNamed(slices.Concat(first.Filters, q.Filters)...).Names
		first.Numbers = slices.DeleteFunc(slices.Clone(first.Numbers), func(name string) bool { return !slices.Contains(q.Numbers, name) })
	} else if len(c.queries) <= maxQueries {
		c.seen[key], c.queries = len(c.queries), append(c.queries, q)
	}
}

func (c *collector) unresolved() []reference {
	return slices.DeleteFunc(slices.Clone(c.references), func(r reference) bool { return c.library[r.uid] })
}

func (c *collector) readPath(pattern string) error {
	visited := map[string]bool{}
	_, err := os.Stat(pattern)
	if err == nil || !strings.ContainsAny(pattern, "*?[") {
		return c.readEntry(pattern, true, visited)
	}
	if strings.Contains(pattern, "**") {
		return fmt.Errorf("%s: ** would match only one level; name the folder, which is read to any depth", pattern)
	}
	paths, err := filepath.Glob(pattern)
	if err != nil {
		return fmt.Errorf("%s: %w", pattern, err)
	} else if len(paths) == 0 {
		return fmt.Errorf("%s: no file matches", pattern)
	}
	for _, path := range paths {
		if isHidden(filepath.Base(path)) && !isHidden(filepath.Base(pattern)) {
			continue
		}
		if err := c.readEntry(path, false, visited); err != nil {
			return err
		}
	}
	return nil
}

// isHidden also passes over the second copy of each file in a mounted ConfigMap.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

// readEntry reads a file, or all below a folder. A file that the user didn't name may be something else than queries.
func (c *collector) readEntry(path string, named bool, visited map[string]bool) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		if !named && !info.Mode().IsRegular() {
			return nil
		}
		return c.readFile(path, named)
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil || visited[target] {
		return err
	}
	visited[target] = true
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return isHidden(e.Name()) }) {
		if err := c.readEntry(filepath.Join(path, entry.Name()), false, visited); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) readFile(path string, named bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	c.source = path
	if err := c.readText(file, path, named, 0); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
