package remotewrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/nhcb"
)

const (
	defaultTimeout = 30 * time.Second
	// logPeriod is the least time between two log lines of one kind.
	logPeriod = 10 * time.Second
	// maxAnswerBytes is how much of an answer's body is read.
	maxAnswerBytes = 16 << 10
)

// ClientOptions configures a [Client].
type ClientOptions struct {
	// URL is where to write. A user name and password in it are own credentials.
	URL *url.URL
	// HTTP supplies the transport, and nothing else. Nil means the default one.
	HTTP *http.Client
	// Timeout bounds one attempt. Zero means 30 seconds.
	Timeout time.Duration
	// OwnCredentials says that the transport adds credentials, so that a 401 or
	// 403 is not the sender's fault.
	OwnCredentials bool
	Logger         *slog.Logger
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time
}

// Client sends requests to one receiver. It is safe for concurrent use.
type Client struct {
	options   ClientOptions
	transport http.RoundTripper
	template  *http.Request
	secrets   *strings.Replacer
	converter *nhcb.Converter

	support                                     [2]support // by version
	loggedFailure, loggedRedirect, loggedDenial lastTime
}

// NewClient returns a client.
func NewClient(o ClientOptions) *Client {
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.OwnCredentials = o.OwnCredentials || o.URL.User != nil
	if o.Now == nil {
		o.Now = time.Now
	}
	target := *o.URL
	target.User = nil
	c := &Client{
		options:   o,
		transport: http.DefaultTransport,
		template:  &http.Request{Method: http.MethodPost, URL: &target, Host: target.Host, Header: http.Header{}},
		secrets:   secretsOf(o.URL),
		converter: nhcb.NewConverter(o.Now),
	}
	if o.HTTP != nil && o.HTTP.Transport != nil {
		c.transport = o.HTTP.Transport
	}
	if user := o.URL.User; user != nil {
		password, _ := user.Password()
		c.template.SetBasicAuth(user.Username(), password)
	}
	return c
}

// post makes one attempt, and reports whether the answer stated what was written.
func (c *Client) post(ctx context.Context, body Body, header http.Header) (_ Answer, stated bool) {
	attempt, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	request, endLoan := lend(attempt, c.template, body.Snappy)
	defer endLoan()
	request.Header = c.headers(body.Version, header)

	// Unlike http.Client, a transport follows no redirect and puts no URL in its errors.
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		switch {
		case ctx.Err() != nil:
			return Answer{Status: http.StatusServiceUnavailable, Body: []byte("the write to the upstream was given up: " + ctx.Err().Error())}, false
		case attempt.Err() != nil:
			return c.unavailable(&c.loggedFailure, fmt.Sprintf("the upstream did not answer within %s", c.options.Timeout)), false
		}
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return c.unavailable(&c.loggedFailure, "the upstream can't be reached: "+err.Error()), false
	}
	defer response.Body.Close()
	return c.answerOf(response)
}

func (c *Client) answerOf(response *http.Response) (_ Answer, stated bool) {
	answer := Answer{Status: response.StatusCode, RetryAfter: response.Header.Get("Retry-After")}
	answer.RetryIn = retryIn(answer.RetryAfter, response.Header.Get("Date"), c.options.Now)
	if response.Body != http.NoBody {
		// The status is the verdict, even if the text after it is cut short.
		if text, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)); len(text) > 0 {
			answer.Body = []byte(c.secrets.Replace(string(text)))
		}
	}
	switch {
	case answer.Status/100 == 3 || answer.Status < http.StatusOK:
		cause := fmt.Sprintf("the upstream answered %d", answer.Status)
		if to, err := response.Location(); err == nil {
			cause += fmt.Sprintf(", pointing to %.200q", to.Scheme+"://"+to.Host)
		}
		return c.unavailable(&c.loggedRedirect, cause+": redirects are not followed, so use the final URL"), false
	case answer.Unauthorized() && c.options.OwnCredentials:
		return c.unavailable(&c.loggedDenial, fmt.Sprintf("the upstream refused the guard's own credentials with %d", answer.Status)), false
	}
	answer.Written, stated = writtenIn(response.Header)
	return answer, stated
}

// unavailable makes the sender keep its samples and try again.
func (c *Client) unavailable(logged *lastTime, cause string) Answer {
	cause = c.secrets.Replace(cause)
	if logged.renew(logPeriod, c.options.Now()) {
		c.options.Logger.Error("Writing to the upstream failed, and senders are told to retry", "host", c.template.Host, "cause", cause)
	}
	return Answer{Status: http.StatusServiceUnavailable, Body: []byte(cause)}
}

var protocolHeaders = [...]http.Header{
	V1: {"Content-Type": {protobufType}, "Content-Encoding": {"snappy"}, "X-Prometheus-Remote-Write-Version": {"0.1.0"}},
	V2: {"Content-Type": {contentTypeV2}, "Content-Encoding": {"snappy"}, "X-Prometheus-Remote-Write-Version": {"2.0.0"}},
}

var defaultUserAgent = []string{"cardguard"}

func (c *Client) headers(v Version, passed http.Header) http.Header {
	h := make(http.Header, len(passed)+5)
	h["User-Agent"] = defaultUserAgent
	for name, values := range passed {
		switch name {
		case "Content-Length", "Content-Md5", "Accept-Encoding", "X-Victoriametrics-Remote-Write-Version":
			// These speak of the sender's body and connection, not of ours.
		default:
			// Clipped, so that a transport that adds a value doesn't write into the caller's.
			h[name] = values[:len(values):len(values)]
		}
	}
	maps.Copy(h, protocolHeaders[v])
	maps.Copy(h, c.template.Header)
	return h
}

// lastTime remembers when something last happened.
type lastTime struct{ at atomic.Pointer[time.Time] }

func (t *lastTime) within(period time.Duration, now time.Time) bool {
	at := t.at.Load()
	return at != nil && now.Sub(*at).Abs() < period
}

func (t *lastTime) forget() { t.at.Store(nil) }

// renew notes the time and returns true, unless it did so within the period.
func (t *lastTime) renew(period time.Duration, now time.Time) bool {
	at := t.at.Load()
	return !t.within(period, now) && t.at.CompareAndSwap(at, new(now))
}
