// Relay is the floor of the benchmark: a proxy that does the least work that a job needs,
// in the cheapest way that we know. It counts nothing, expires nothing, checks no label,
// knows no histogram or tenant, and is not fit for use.
//
// With -bare it passes each body on unopened. Otherwise it decompresses, hashes and looks up
// every series, and inserts and journals the new ones. The other flags add a job to that.
//
//	relay [flags] LISTEN-ADDRESS UPSTREAM-URL
package main

import (
	"bytes"
	"flag"
	"log"
	"log/slog"
	"math"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/cardguard/cardguard/internal/ingest"
	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/socket"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

func main() {
	f := &floor{hasher: series.NewHasher(1), merged: new(remotewrite.Builder)}
	isBare := flag.Bool("bare", false, "pass each body on unopened")
	rules := flag.String("rules", "", "drop and edit series as the rewrites in this `file` say")
	dropLabel := flag.String("drop-label", "", "remove this `label` from every series, without asking any rule")
	flag.IntVar(&f.maxSeries, "max-series", math.MaxInt, "drop new series beyond so many")
	flag.DurationVar(&f.interval, "merge-every", 0, "add up the edited series as counters, and send each total once in this time")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: relay [flags] LISTEN-ADDRESS UPSTREAM-URL")
	}
	f.storage = must(upstream.New(upstream.Options{URL: flag.Arg(1)}))
	f.journal = must(os.Create("journal"))
	if *rules != "" {
		f.planner = must(policy.Parse(policy.File{Name: *rules, Content: must(os.ReadFile(*rules))})).For("")
	}
	if *dropLabel != "" {
		f.edits = []*series.Edit{{Remove: []string{*dropLabel}}}
	}

	var handler http.Handler = ingest.New(ingest.Options{
		Writer: f, Decoder: remotewrite.NewDecoder(remotewrite.Options{Hasher: f.hasher}), OTLP: otlp.DefaultConfig(),
		Memory: 1 << 30, MaxBodyBytes: remotewrite.DefaultMaxDecodedBytes, Logger: slog.Default(),
	})
	if *isBare {
		handler = bare{f.storage}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /", handler)
	mux.HandleFunc("GET /-/ready", func(http.ResponseWriter, *http.Request) {})
	log.Fatal(http.Serve(quietListener{must(net.Listen("tcp", flag.Arg(0))).(*net.TCPListener)}, mux))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

type quietListener struct{ *net.TCPListener }

func (l quietListener) Accept() (net.Conn, error) {
	c, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return socket.Quiet(c), nil
}

type bare struct{ storage upstream.Storage }

// unopened is a body in 1.0.
type unopened struct{ bytes.Buffer }

func (*unopened) Native() remotewrite.Version { return remotewrite.V1 }

func (u *unopened) Encode(remotewrite.Version) remotewrite.Body {
	return remotewrite.Body{Snappy: u.Bytes()}
}

var bodies = sync.Pool{New: func() any { return new(unopened) }}

func (b bare) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := bodies.Get().(*unopened)
	defer bodies.Put(body)
	body.Reset()
	must(body.ReadFrom(r.Body))
	w.WriteHeader(b.storage.Send(r.Context(), body, upstream.Sender{}).Status)
}
