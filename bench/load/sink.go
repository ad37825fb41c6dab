package load

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/encoding/protowire"
)

// Delivered counts samples by whether their series has the sink's mark.
type Delivered struct{ Plain, Marked int }

// Sink is a storage that only counts.
type Sink struct {
	// Mark, if set, is looked for in the bytes of each 1.0 series.
	Mark []byte
	// Delay is how long it takes to answer.
	Delay time.Duration

	mu        sync.Mutex
	delivered Delivered
	err       error
}

// Delivered returns what has arrived, and what was wrong with any of it.
func (s *Sink) Delivered() (Delivered, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.delivered, s.err
}

type sinkBuffers struct {
	body  bytes.Buffer
	plain []byte
}

var sinkPool = sync.Pool{New: func() any { return &sinkBuffers{} }}

func (s *Sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	buffers := sinkPool.Get().(*sinkBuffers)
	defer sinkPool.Put(buffers)
	buffers.body.Reset()
	if _, err := buffers.body.ReadFrom(r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	v2 := r.Header.Get("Content-Type") == contentTypeV2
	got, err := s.count(buffers, v2)
	time.Sleep(s.Delay)

	s.mu.Lock()
	s.delivered = Delivered{s.delivered.Plain + got.Plain, s.delivered.Marked + got.Marked}
	if s.err == nil {
		s.err = err
	}
	s.mu.Unlock()

	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if v2 {
		w.Header().Set("X-Prometheus-Remote-Write-Samples-Written", strconv.Itoa(got.Plain+got.Marked))
		w.Header().Set("X-Prometheus-Remote-Write-Histograms-Written", "0")
		w.Header().Set("X-Prometheus-Remote-Write-Exemplars-Written", "0")
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *Sink) count(buffers *sinkBuffers, v2 bool) (got Delivered, err error) {
	if buffers.plain, err = snappy.Decode(buffers.plain[:cap(buffers.plain)], buffers.body.Bytes()); err != nil {
		return got, err
	}
	seriesField := v1Series
	if v2 {
		seriesField = v2Series
	}
	for rest := buffers.plain; len(rest) > 0; {
		var number protowire.Number
		var entry []byte
		if number, entry, rest, err = nextField(rest); err != nil {
			return got, err
		}
		if number != seriesField {
			continue
		}
		samples := &got.Plain
		if s.Mark != nil && bytes.Contains(entry, s.Mark) {
			samples = &got.Marked
		}
		for len(entry) > 0 {
			if number, _, entry, err = nextField(entry); err != nil {
				return got, err
			}
			if number == sampleField {
				*samples++
			}
		}
	}
	return got, nil
}

// nextField cuts off a field with a length: a request and a series have no other kind.
func nextField(b []byte) (number protowire.Number, content, rest []byte, err error) {
	content, n := protowire.ConsumeBytes(b[1:])
	if n < 0 || b[0] != tag(protowire.Number(b[0]>>3&15), protowire.BytesType) {
		return 0, nil, nil, errors.New("the sink got a malformed request")
	}
	return protowire.Number(b[0] >> 3), content, b[1+n:], nil
}
