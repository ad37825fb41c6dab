package fleet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unique"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/textparse"

	"github.com/cardguard/cardguard/series"
)

// Load reads each file named JOB.prom in dir as a scrape body in the text format.
func Load(dir string) ([]Job, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var jobs []Job
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".prom")
		if !ok {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		body, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		exposed, err := parse(body)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		jobs = append(jobs, Job{Name: name, Exposed: exposed})
	}
	if len(jobs) == 0 {
		return nil, fmt.Errorf("%s holds no scrape bodies named JOB.prom", dir)
	}
	return jobs, nil
}

// parse keeps the first of two lines for one series, as Prometheus does.
func parse(body []byte) ([]Exposed, error) {
	parser := textparse.NewPromParser(body, labels.NewSymbolTable(), false)
	seen := map[string]bool{}
	var exposed []Exposed
	for {
		entry, err := parser.Next()
		switch {
		case errors.Is(err, io.EOF) && len(exposed) == 0:
			return nil, errors.New("it holds no series")
		case errors.Is(err, io.EOF):
			return exposed, nil
		case err != nil:
			return nil, err
		case entry != textparse.EntrySeries:
			continue
		}
		var parsed labels.Labels
		parser.Labels(&parsed)
		var pairs []string
		// Shared strings keep the fleet in the processor's cache.
		parsed.Range(func(l labels.Label) { pairs = append(pairs, unique.Make(l.Name).Value(), unique.Make(l.Value).Value()) })
		ls := series.FromStrings(pairs...)
		if key := ls.String(); !seen[key] {
			seen[key] = true
			_, _, value := parser.Series()
			exposed = append(exposed, Exposed{Labels: ls, Value: value})
		}
	}
}
