// Relay passes each write on without looking at it: the floor for any proxy built on net/http.
//
//	relay LISTEN-ADDRESS UPSTREAM-URL
package main

import (
	"bytes"
	"log"
	"net/http"
	"os"
	"sync"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: relay LISTEN-ADDRESS UPSTREAM-URL")
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	forward := func(r *http.Request) (status int, err error) {
		body := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(body)
		body.Reset()
		if _, err := body.ReadFrom(r.Body); err != nil {
			return 0, err
		}
		out, err := http.NewRequestWithContext(r.Context(), http.MethodPost, os.Args[2], bytes.NewReader(body.Bytes()))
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
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
