package cluster

import (
	"context"
	"io"
	"net/http"
	"time"
)

// askTimeout is short, since a guard that is itself starting doesn't answer, and neither does a dead one.
const askTimeout = 1500 * time.Millisecond

// AskAny gets a path from the other guards, and returns the body of the first good answer, or nil.
func (c *Cluster) AskAny(ctx context.Context, path string) io.ReadCloser {
	first, asked, ended := make(chan io.ReadCloser), 0, make(chan struct{}, c.Members())
	waiting, stopWaiting := context.WithTimeout(ctx, askTimeout)
	defer stopWaiting()
	for _, m := range c.peers() {
		// This guard's last run may still be listed.
		if m.Address == c.advertised() || asked == cap(ended) {
			continue
		}
		asked++
		go func() {
			defer func() { ended <- struct{}{} }()
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+m.Address+path, nil)
			if err != nil {
				return
			}
			answer, err := m.call(request) //nolint:bodyclose // whoever takes the body closes it
			if err != nil {
				return
			}
			if answer.StatusCode == http.StatusOK {
				select {
				case first <- answer.Body:
					return
				case <-waiting.Done():
				}
			}
			_ = answer.Body.Close()
		}()
	}
	for range asked {
		select {
		case body := <-first:
			return body
		case <-ended:
		case <-waiting.Done():
			return nil
		}
	}
	return nil
}
