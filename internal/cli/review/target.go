// Package review is the part of "analyze" that judges a change to a service: as the
// replicas that will run it, against the budgets of a running guard, and for labels that hold ids.
package review

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/series"
)

// Service is how a scrape body will be deployed.
type Service struct {
	// Labels are those that Prometheus adds.
	Labels   series.Labels
	Replicas int
	// HALabels are left out, as a guard does.
	HALabels []string
}

// targetLabels returns those of one replica. The first keeps the instance and pod that were given.
func (s Service) targetLabels(replica int) series.Labels {
	ls := s.Labels.Clone()
	if s.Replicas > 1 && ls.Get("instance") == "" {
		ls = append(ls, series.Label{Name: "instance", Value: "replica"})
	}
	for i := range ls {
		if l := &ls[i]; replica > 0 && (l.Name == "instance" || l.Name == "pod") {
			l.Value = fmt.Sprintf("%s-%d", l.Value, replica+1)
		}
	}
	return ls
}

// each visits the series of a body as the first so many replicas expose them.
func (s Service) each(body fetch.Body, replicas int, visit func(series.Labels)) (err error) {
	var ls series.Labels
	for replica := range replicas {
		target := s.targetLabels(replica)
		for line := range scrape.Lines(body.Text) {
			if ls, err = line.Labels(ls); err != nil {
				return fmt.Errorf("%s:%d: %w", body.Name, line.Number, err)
			}
			ls = scrape.WithTargetLabels(ls, target)
			visit(ls)
		}
	}
	return nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Deployed returns a body with the series of all replicas, target labels included.
func (s Service) Deployed(body fetch.Body, maxBytes int64) (fetch.Body, error) {
	if int64(len(body.Text)) > maxBytes/int64(s.Replicas) {
		return body, fmt.Errorf("%s: %d replicas of it are larger than --max-size", body.Name, s.Replicas)
	}
	var out strings.Builder
	for family, kind := range scrape.Types(body.Text) {
		fmt.Fprintf(&out, "# TYPE %s %s\n", series.QuoteName(family), kind)
	}
	err := s.each(body, s.Replicas, func(ls series.Labels) {
		out.WriteString(`{"` + escaper.Replace(ls.Metric()) + `"`)
		for _, l := range ls {
			if l.Name != series.NameLabel {
				out.WriteString(`,"` + escaper.Replace(l.Name) + `"="` + escaper.Replace(l.Value) + `"`)
			}
		}
		out.WriteString("} 0\n")
	})
	return fetch.Body{Name: body.Name, Text: out.String()}, err
}

func (s Service) selectors(bodies []fetch.Body, replicas int) ([]string, error) {
	all := []string{}
	for _, body := range bodies {
		err := s.each(body, replicas, func(ls series.Labels) {
			all = append(all, slices.DeleteFunc(slices.Clone(ls), func(l series.Label) bool { return slices.Contains(s.HALabels, l.Name) }).String())
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
