package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/singleflight"

	"github.com/cardguard/cardguard/remotewrite"
)

// Options says where the storage is.
type Options struct {
	// URL is --upstream.url, and ConfigFile is --upstream.config.file or "".
	URL, ConfigFile string
	// IdleConnections is how many connections are kept for reuse; 0 means 1,000.
	IdleConnections int
	// Registerer may be nil.
	Registerer prometheus.Registerer
	Logger     *slog.Logger
	// Now defaults to time.Now.
	Now func() time.Time
}

// Remote is a Storage that is reached by remote write.
type Remote struct {
	client  *remotewrite.Client
	address string
	filter  HeaderFilter
	now     func() time.Time

	accepted accepted
	probes   singleflight.Group

	requests *prometheus.CounterVec
	duration prometheus.Histogram
}

// New checks the options, and sends nothing yet. Its errors name the flag, and hold no secret.
func New(o Options) (*Remote, error) {
	c, err := loadConfig(o.ConfigFile)
	if err != nil {
		return nil, fmt.Errorf("--upstream.config.file: %w", err)
	}
	u, err := parseURL(o.URL)
	if err == nil && u.User != nil && c.authenticates() {
		err = errors.New("holds a user name, and --upstream.config.file has credentials too: keep one")
	}
	if err != nil {
		return nil, fmt.Errorf("--upstream.url: %w", err)
	}
	transport, err := newTransport(c, o.IdleConnections)
	if err != nil {
		return nil, fmt.Errorf("--upstream.config.file: %s: %w", o.ConfigFile, err)
	}

	metrics := promauto.With(o.Registerer)
	r := &Remote{
		address: u.Scheme + "://" + u.Host,
		filter:  newHeaderFilter(c, u),
		now:     o.Now,
		requests: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "cardguard_upstream_requests_total",
			Help: "Writes to the upstream, by status. No answer, a redirect, or a refusal of the guard's own credentials counts as 503.",
		}, []string{"code"}),
		duration: metrics.NewHistogram(prometheus.HistogramOpts{
			Name:    "cardguard_upstream_request_duration_seconds",
			Help:    "How long the upstream took to answer a write.",
			Buckets: []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}),
	}
	if r.now == nil {
		r.now = time.Now
	}
	// An alert on a rate misses the first failures unless the series exists before them.
	r.requests.WithLabelValues("204")
	r.requests.WithLabelValues("503")
	r.client = remotewrite.NewClient(remotewrite.ClientOptions{
		URL:            u,
		HTTP:           &http.Client{Transport: transport},
		Timeout:        time.Duration(c.RemoteTimeout),
		OwnCredentials: r.hasOwnCredentials(),
		Logger:         o.Logger,
		Now:            r.now,
	})
	return r, nil
}

// Address returns the scheme and host, for a log. Any other part of the URL may hold a secret.
func (r *Remote) Address() string { return r.address }

// HeaderFilter returns the filter for the headers of this storage's senders.
func (r *Remote) HeaderFilter() HeaderFilter { return r.filter }

func (r *Remote) hasOwnCredentials() bool { return len(r.filter.replaced) > 0 }

// Send implements Storage.
func (r *Remote) Send(ctx context.Context, p remotewrite.Payload, from Sender) remotewrite.Answer {
	start := r.now()
	answer := r.client.SendFor(ctx, from.Tenant, p, from.Header)
	end := r.now()
	r.duration.Observe(end.Sub(start).Seconds())
	r.requests.WithLabelValues(strconv.Itoa(answer.Status)).Inc()

	switch {
	case answer.Unauthorized():
		r.accepted.forget(keyOf(from))
	// A storage in trouble says nothing new of a sender, whose series must still be counted.
	case passedAuthentication(answer), answer.Retryable() && r.accepted.has(keyOf(from), end):
		r.accepted.add(keyOf(from), end)
	}
	return answer
}

// passedAuthentication reports whether the storage got as far as judging the body.
func passedAuthentication(answer remotewrite.Answer) bool {
	switch answer.Status {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	}
	return answer.OK()
}

// Authorize implements Storage. The shards of a sender start together, and share one empty write.
func (r *Remote) Authorize(ctx context.Context, from Sender) (remotewrite.Answer, bool) {
	// With nothing of the sender's to judge, the storage's answer says nothing about the sender.
	if r.hasOwnCredentials() && from.Tenant == "" && from.Credentials == 0 {
		return remotewrite.Answer{}, true
	}
	key := keyOf(from)
	if r.accepted.has(key, r.now()) {
		return remotewrite.Answer{}, true
	}
	return r.probe(ctx, key, from)
}

func (r *Remote) probe(ctx context.Context, key senderKey, from Sender) (remotewrite.Answer, bool) {
	// Every caller waits for the end, also one whose sender has left: the memory that
	// its request holds is what bounds the number of empty writes under way.
	result, _, _ := r.probes.Do(strconv.FormatUint(uint64(key), 16), func() (any, error) {
		if r.accepted.has(key, r.now()) {
			return remotewrite.Answer{Status: http.StatusNoContent}, nil
		}
		return r.Send(context.WithoutCancel(ctx), new(remotewrite.Builder), from), nil
	})
	answer := result.(remotewrite.Answer)
	if passedAuthentication(answer) {
		return remotewrite.Answer{}, true
	}
	if answer.Status == http.StatusTooManyRequests {
		// Prometheus drops a batch on 429, and the storage has not seen this one.
		answer.Status = http.StatusServiceUnavailable
	}
	return answer, false
}
