package sources

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	pageSize = 1000
	// maxPages ends a server's answers that never would.
	maxPages = 10_000
	// dashboardsAtOnce is how many requests a Grafana gets at a time.
	dashboardsAtOnce = 8
)

// readURL finds out what kind of server a URL names, and reads it. It returns the URL without its secrets.
func (c *collector) readURL(ctx context.Context, rawURL, configFile string) (name string, err error) {
	server, err := newClient(rawURL, configFile)
	if err != nil {
		return "", err
	}
	defer server.CloseIdleConnections()
	name = public(server.base)
	c.source = name
	if slices.Contains([]string{".json", ".yaml", ".yml", ".txt"}, path.Ext(name)) {
		body, err := server.get(ctx, "", nil)
		if err == nil {
			if err = c.readText(bytes.NewReader(body), name, true, 0); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
		return name, err
	}

	readers := []func() (answered bool, err error){
		func() (bool, error) { return c.readGrafana(ctx, server) },
		func() (bool, error) { return c.readRulesAPI(ctx, server, "api/v1/rules") },
		// Mimir has the API below a prefix.
		func() (bool, error) { return c.readRulesAPI(ctx, server, "prometheus/api/v1/rules") },
	}
	if strings.HasSuffix(strings.TrimSuffix(name, "/"), "/rules") {
		_, err := c.readRulesAPI(ctx, server, "")
		return name, err
	}
	var failures []string
	for _, read := range readers {
		answered, err := read()
		if answered {
			return name, err
		}
		if !errors.Is(err, errNotThere) && !errors.Is(err, errNotTheAPI) && len(failures) < 2 {
			failures = append(failures, err.Error())
		}
	}
	if len(failures) > 0 {
		return name, errors.New(strings.Join(failures, "; and "))
	}
	return name, fmt.Errorf("%s: neither a Grafana nor a Prometheus-compatible rules API", name)
}

// readRulesAPI reads /api/v1/rules of Prometheus, Mimir, Thanos or vmalert.
func (c *collector) readRulesAPI(ctx context.Context, server *client, endpoint string) (answered bool, err error) {
	params := url.Values{"exclude_alerts": {"true"}}
	for page := range maxPages {
		var answer struct {
			Status   string
			Warnings []string
			// TotalPages is vmalert's, if the URL asks for pages.
			TotalPages int `json:"total_pages"`
			Data       *struct {
				Groups         []any
				GroupNextToken string
			}
		}
		switch err := server.getJSON(ctx, endpoint, params, &answer); {
		case err != nil:
			return page > 0, err
		case answer.Status != "success" || answer.Data == nil:
			return page > 0, fmt.Errorf("%s: %w", c.source, errNotTheAPI)
		case answer.TotalPages > 1:
			return true, fmt.Errorf("%s: the answer is one page of several; take group_limit out of the URL", c.source)
		case len(answer.Warnings) > 0:
			// This is how Thanos says that a ruler didn't answer.
			return true, fmt.Errorf("%s: the answer may lack rules: %.200s", c.source, answer.Warnings[0])
		}
		next := answer.Data.GroupNextToken
		if err := c.search(answer.Data.Groups, 0); err != nil || next == "" {
			return true, err
		} else if next == params.Get("group_next_token") {
			break
		}
		params.Set("group_next_token", next)
		params.Set("group_limit", strconv.Itoa(pageSize))
	}
	return true, fmt.Errorf("%s: its pages never end", c.source)
}

func (c *collector) readGrafana(ctx context.Context, server *client) (answered bool, err error) {
	uids, answered, err := searchDashboards(ctx, server)
	if err != nil {
		return answered, err
	}
	// Not every token may list data sources. Queries of one that is unknown are kept.
	var datasources []struct{ UID, Name, Type string }
	_ = server.getJSON(ctx, "api/datasources", nil, &datasources)
	c.datasources = map[string]string{}
	defer func() { c.datasources = nil }()
	for _, d := range datasources {
		c.datasources[d.UID], c.datasources[d.Name] = d.Type, d.Type
	}

	references := len(c.references)
	for batch := range slices.Chunk(uids, dashboardsAtOnce) {
		answers := make([]struct{ Dashboard object }, len(batch))
		group, ctx := errgroup.WithContext(ctx)
		for i, uid := range batch {
			group.Go(func() error { return server.getJSON(ctx, "api/dashboards/uid/"+url.PathEscape(uid), nil, &answers[i]) })
		}
		if err := group.Wait(); err != nil {
			return true, err
		}
		for i, answer := range answers {
			if answer.Dashboard == nil {
				return true, fmt.Errorf("%s: dashboard %q: %w", c.source, batch[i], errNotTheAPI)
			}
			c.readDashboard(answer.Dashboard)
		}
	}
	if err := c.readLibrary(ctx, server, c.references[references:]); err != nil {
		return true, err
	}
	return true, c.readGrafanaAlerts(ctx, server)
}

// searchDashboards goes on until a page is empty, since a server may give fewer hits than were asked for.
func searchDashboards(ctx context.Context, server *client) (uids []string, answered bool, err error) {
	seen := map[string]bool{}
	for page := 1; page <= maxPages; page++ {
		var hits []struct{ UID, Type string }
		params := url.Values{"type": {"dash-db"}, "limit": {strconv.Itoa(pageSize)}, "page": {strconv.Itoa(page)}}
		if err := server.getJSON(ctx, "api/search", params, &hits); err != nil {
			return nil, page > 1, err
		}
		known := len(seen)
		for _, hit := range hits {
			if !seen[hit.UID] && hit.Type != "dash-folder" {
				uids = append(uids, hit.UID)
			}
			seen[hit.UID] = true
		}
		if len(seen) == known && len(hits) < pageSize {
			return uids, true, nil
		} else if len(seen) == known {
			break
		}
	}
	return nil, true, fmt.Errorf("%s: its pages of dashboards never end", public(server.base))
}

// readLibrary reads the library panels that dashboards use: from the list, and one by one those that it lacks.
func (c *collector) readLibrary(ctx context.Context, server *client, references []reference) error {
	library := &dashboard{collector: c}
	for page := 1; page <= maxPages && len(references) > 0; page++ {
		var answer struct{ Result struct{ Elements []any } }
		known := len(c.library)
		if server.getJSON(ctx, "api/library-elements", url.Values{"kind": {"1"}, "perPage": {"100"}, "page": {strconv.Itoa(page)}}, &answer) != nil {
			break
		}
		if library.walk(answer.Result.Elements, place{}); len(c.library) == known {
			break
		}
	}
	for _, r := range references {
		if c.library[r.uid] {
			continue
		}
		var answer struct{ Result any }
		if err := server.getJSON(ctx, "api/library-elements/"+url.PathEscape(r.uid), nil, &answer); err != nil && !errors.Is(err, errNotThere) {
			return err
		}
		library.walk(answer.Result, place{})
	}
	return nil
}

// readGrafanaAlerts tries the API that a viewer may read first. A Grafana that has neither keeps its alerts in its dashboards.
func (c *collector) readGrafanaAlerts(ctx context.Context, server *client) (failure error) {
	for _, endpoint := range []string{"api/ruler/grafana/api/v1/rules", "api/v1/provisioning/alert-rules"} {
		var rules any
		err := server.getJSON(ctx, endpoint, nil, &rules)
		if err == nil {
			// The keys are the names of folders, which may be any.
			return c.search(children(rules), 0)
		}
		if failure == nil && !errors.Is(err, errNotThere) {
			failure = err
		}
	}
	return failure
}
