package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/analyze"
	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/review"
)

// reviewFlags are those with which analyze judges a change to a service.
type reviewFlags struct {
	replicas  listLength // 0 unless given
	url       string
	hasTenant bool

	change   review.Change
	verdicts []review.Verdict
	warnings []string
}

func (r *reviewFlags) add(cmd *kingpin.CmdClause) {
	cmd.Flag("replicas", "How many instances expose each body. The default is 1.").PlaceHolder("N").SetValue(&r.replicas)
	cmd.Flag("url", "A running guard's web listener, against whose rules and budgets the series are judged too.").PlaceHolder("URL").StringVar(&r.url)
}

// begin returns the options for the bodies that deploy makes, which have their target labels.
func (r *reviewFlags) begin(opts analyze.Options) analyze.Options {
	r.change.Service = review.Service{Labels: opts.Labels, Replicas: int(cmp.Or(r.replicas, 1)), HALabels: opts.ReplicaLabels}
	if r.replicas > 1 {
		opts.Labels = nil
	}
	return opts
}

// deploy returns a body as all replicas expose it.
func (r *reviewFlags) deploy(body fetch.Body, isBaseline bool, maxBytes int64) (fetch.Body, error) {
	switch {
	case !isBaseline:
		r.change.Bodies = append(r.change.Bodies, body)
	case json.Valid([]byte(body.Text)):
		return body, nil
	default:
		r.change.Baseline = &body
	}
	if r.replicas <= 1 {
		return body, nil
	}
	return r.change.Deployed(body, maxBytes)
}

func (r *reviewFlags) judge(opts analyze.Options, guard fetch.Guard, growth *analyze.Comparison) (err error) {
	r.warnings = review.IDWarnings(r.change.Bodies, r.change.Labels, opts.Rules.For(opts.Tenant))
	if guard.URL = r.url; r.url == "" {
		return nil
	}
	params := url.Values{}
	if r.hasTenant {
		params.Set("tenant", opts.Tenant)
	}
	if growth != nil {
		r.change.Added = new(growth.Total.Now - growth.Total.Before)
	}
	if r.verdicts, err = r.change.Judge(guard, params); err != nil {
		return fmt.Errorf("asking the guard: %w", err)
	}
	r.warnings = append(r.warnings, r.change.Warnings(r.verdicts)...)
	return nil
}

// exceeded returns a sentence for each of the first few budgets that the change doesn't fit in.
func (r *reviewFlags) exceeded() (sentences []string) {
	for _, v := range r.verdicts {
		if v.Exceeds() && !v.DryRun && len(sentences) < 3 {
			sentences = append(sentences, v.String())
		}
	}
	if len(sentences) > 0 && r.change.Added == nil {
		sentences = append(sentences, "if the service runs already, give its present scrape as --baseline")
	}
	return sentences
}
