package demo

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// batchSize is Prometheus's default.
const batchSize = 2000

// A sender plays one tenant's Prometheus.
type sender struct {
	tenant tenant
	client *remotewrite.Client
	log    *slog.Logger
	batch  remotewrite.Builder
}

func newSender(t tenant, to *url.URL, log *slog.Logger) *sender {
	return &sender{tenant: t, log: log, client: remotewrite.NewClient(remotewrite.ClientOptions{URL: to, HTTP: loopbackClient, Logger: log})}
}

// loopbackClient ignores HTTP_PROXY, which would not reach this process.
var loopbackClient = &http.Client{Transport: &http.Transport{}, Timeout: window}

func (s *sender) scrape(ctx context.Context, start, now time.Time) {
	elapsed := now.Sub(start)
	add := func(ls series.Labels, value float64) {
		if s.batch.Len() == batchSize {
			s.send(ctx)
		}
		s.batch.Add(ls, []series.Sample{{Timestamp: now.UnixMilli(), Value: value}}, nil, nil)
	}
	for family, kind := range s.tenant.fleet.types {
		s.batch.AddMetadata(family, kind)
	}
	for _, steady := range s.tenant.fleet.series {
		add(steady.labels, steady.valueAt(elapsed))
	}
	for _, stream := range append([]stream{s.tenant.explosion}, s.tenant.churn...) {
		for ls := range stream.alive(elapsed) {
			add(ls, 1)
		}
	}
	s.send(ctx)
}

func (s *sender) send(ctx context.Context) {
	answer := s.client.Send(ctx, &s.batch, http.Header{"X-Scope-Orgid": {s.tenant.name}})
	if !answer.OK() && ctx.Err() == nil {
		s.log.Error("The guard refused a write of the demo", "status", answer.Status, "answer", string(answer.Body))
	}
	s.batch.Reset()
}
