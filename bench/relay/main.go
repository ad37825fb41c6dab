// Relay passes each write on without looking at it: the floor for any proxy built on net/http.
//
// With -recompress it also decompresses the body and compresses it again, which is
// the floor for any that drops or changes a series.
//
//	relay [-recompress] LISTEN-ADDRESS UPSTREAM-URL
package main

import (
	"bytes"
	"flag"
	"log"
	"net/http"
	"sync"

	"github.com/klauspost/compress/s2"
)

type buffers struct {
	received          bytes.Buffer
	plain, compressed []byte
}

func main() {
	recompress := flag.Bool("recompress", false, "decompress each body, and compress it again")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: relay [-recompress] LISTEN-ADDRESS UPSTREAM-URL")
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	pool := sync.Pool{New: func() any { return new(buffers) }}
	forward := func(r *http.Request) (status int, err error) {
		b := pool.Get().(*buffers)
		defer pool.Put(b)
		b.received.Reset()
		if _, err := b.received.ReadFrom(r.Body); err != nil {
			return 0, err
		}
		body := b.received.Bytes()
		if *recompress {
			if b.plain, err = s2.Decode(b.plain[:cap(b.plain)], body); err != nil {
				return 0, err
			}
			b.compressed = s2.EncodeSnappy(b.compressed[:cap(b.compressed)], b.plain)
			body = b.compressed
		}
		out, err := http.NewRequestWithContext(r.Context(), http.MethodPost, flag.Arg(1), bytes.NewReader(body))
		if err != nil {
			return 0, err
		}
		out.Header = r.Header
		resp, err := client.Do(out)
		if err != nil {
			return 0, err
		}
		return resp.StatusCode, resp.Body.Close()
	}

	http.HandleFunc("GET /-/ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("POST /api/v1/write", func(w http.ResponseWriter, r *http.Request) {
		status, err := forward(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(status)
	})
	log.Fatal(http.ListenAndServe(flag.Arg(0), nil))
}
