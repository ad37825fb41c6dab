package cluster

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// askTimeout is short, since a guard that is itself starting doesn't answer, and neither does a dead one.
const askTimeout = 1500 * time.Millisecond

// AskAny gets a path from the other guards, and returns the body of the first good answer, or nil.
func (c *Cluster) AskAny(ctx context.Context, path string) io.ReadCloser {
	waiting, stopWaiting := context.WithTimeout(ctx, askTimeout)
	defer stopWaiting()
	var asking sync.WaitGroup
	first := make(chan io.ReadCloser)
	for _, m := range c.peers() {
		if m.Address == c.advertised() {
			continue // this guard's last run is still listed
		}
		asking.Go(func() {
			answer, err := m.get(ctx, path)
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
		})
	}
	go func() {
		asking.Wait()
		stopWaiting()
	}()
	select {
	case body := <-first:
		return body
	case <-waiting.Done():
		return nil
	}
}
