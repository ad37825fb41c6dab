package alerts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

const (
	alertsPath  = "/api/v2/alerts"
	sendTimeout = 5 * time.Second
	batchSize   = 64
)

// A receiver is one Alertmanager.
type receiver struct {
	endpoint string
	client   *http.Client
	log      *slog.Logger
	// open holds, as last sent, the alerts that the Alertmanager may take for firing.
	open    map[model.Fingerprint]model.Alert
	failing bool
}

func newReceiver(u *url.URL, log *slog.Logger) *receiver {
	if !strings.HasSuffix(u.Path, alertsPath) {
		u = u.JoinPath(alertsPath)
	}
	return &receiver{
		endpoint: u.String(),
		// A redirect turns the POST into a GET, which lists alerts and looks like success.
		client: &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		// The user, the path and the query can each hold a token.
		log:  log.With("alertmanager", u.Host),
		open: map[model.Fingerprint]model.Alert{},
	}
}

// update sends the firing alerts, and the end of those that fire no more, unless that mustWait.
func (r *receiver) update(ctx context.Context, firing []model.Alert, now time.Time, mustWait func(model.Fingerprint, model.Alert) bool) {
	ended := maps.Clone(r.open)
	for _, a := range firing {
		id := a.Fingerprint()
		r.open[id] = a
		delete(ended, id)
	}
	maps.DeleteFunc(ended, mustWait)
	due := slices.Clone(firing)
	for id, a := range ended {
		if a.EndsAt.Before(now) {
			delete(r.open, id)
			continue
		}
		a.StartsAt, a.EndsAt = notAfter(a.StartsAt, now), now
		due = append(due, a)
	}
	if len(due) == 0 {
		return
	}

	err := r.send(ctx, due)
	switch {
	case ctx.Err() != nil:
		return
	case err != nil && !r.failing:
		r.log.Warn("Can't send alerts; trying again until it works", "err", err)
	case err == nil && r.failing:
		r.log.Info("Sending alerts works again")
	}
	if r.failing = err != nil; !r.failing {
		for id := range ended {
			delete(r.open, id)
		}
	}
}

func (r *receiver) send(ctx context.Context, alerts []model.Alert) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	var first error
	for batch := range slices.Chunk(alerts, batchSize) {
		if err := r.post(ctx, batch); first == nil {
			first = err
		}
	}
	// A url.Error quotes the URL.
	if urlErr, ok := errors.AsType[*url.Error](first); ok {
		return urlErr.Err
	}
	return first
}

func (r *receiver) post(ctx context.Context, alerts []model.Alert) error {
	body, err := json.Marshal(alerts)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.endpoint, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "cardguard")
	resp, err := r.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	// The body may echo the URL. It is read only so that the connection can be used again.
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}

// notAfter keeps an alert valid when a clock jumps: its start may not follow its end.
func notAfter(t, now time.Time) time.Time {
	if t.IsZero() || t.After(now) {
		return now
	}
	return t
}
