package remotewrite

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
)

// maxCopiedBytes is the size up to which a body is copied rather than lent.
const maxCopiedBytes = 16 << 10

// lend makes data the body of a request, and returns what ends the loan.
//
// A transport may go on reading a body after the answer has come, when its buffer
// already serves another request. A small body is simply copied, since net/http
// spends an extra packet on the headers for any reader but the standard ones. For
// a larger one that packet costs less than collecting the copy.
func lend(request *http.Request, data []byte) (end func()) {
	request.ContentLength = int64(len(data))
	if len(data) <= maxCopiedBytes {
		owned := bytes.Clone(data)
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(owned)), nil }
		end = func() {}
	} else {
		l := &loan{data: data}
		request.GetBody = func() (io.ReadCloser, error) {
			return io.NopCloser(io.NewSectionReader(l, 0, request.ContentLength)), nil
		}
		end = l.end
	}
	request.Body, _ = request.GetBody()
	return end
}

// loan is a buffer that can be taken away from its readers.
type loan struct {
	mu   sync.Mutex
	data []byte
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
