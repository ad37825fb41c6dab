package remotewrite

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// maxCopiedBytes is the size up to which a body is copied rather than lent.
const maxCopiedBytes = 16 << 10

var copies = sync.Pool{New: func() any { return new([maxCopiedBytes]byte) }}

// lend returns a request like the template whose body is data, and what ends the loan.
//
// A transport may go on reading a body after the answer has come, when its buffer
// already serves another request. So it gets a reader that can be cut off, or for
// a small body a copy, since net/http spends an extra packet on the headers for
// any reader but the standard ones.
func lend(ctx context.Context, template *http.Request, data []byte) (_ *http.Request, end func()) {
	l := &loan{data: data}
	getBody := func() (io.ReadCloser, error) {
		l.reopened.Store(true)
		return io.NopCloser(io.NewSectionReader(l, 0, int64(len(data)))), nil
	}
	var body io.ReadCloser
	if len(data) <= maxCopiedBytes {
		ctx, body = l.copy(ctx)
	} else {
		body, _ = getBody()
	}
	request := template.WithContext(ctx)
	request.Body, request.GetBody, request.ContentLength = body, getBody, int64(len(data))
	return request, l.end
}

// copy returns a copy of the data, and a context that pools it again once a
// transport has written all of it. Otherwise it is left to the collector.
func (l *loan) copy(ctx context.Context) (context.Context, io.ReadCloser) {
	buffer := copies.Get().(*[maxCopiedBytes]byte)
	reader := bytes.NewReader(buffer[:copy(buffer[:], l.data)])
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
		// Only in the first attempt does this follow the last use of the reader.
		if !l.reopened.Load() && reader.Len() == 0 && l.pooled.CompareAndSwap(false, true) {
			copies.Put(buffer)
		}
	}}), io.NopCloser(reader)
}

// loan is a buffer that can be taken away from its readers.
type loan struct {
	mu   sync.Mutex
	data []byte

	reopened, pooled atomic.Bool
}

func (l *loan) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.data == nil {
		return 0, errors.New("the request has been answered")
	}
	return copy(p, l.data[offset:]), nil
}

func (l *loan) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = nil
}
