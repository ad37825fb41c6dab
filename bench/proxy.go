package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cardguard/cardguard/bench/proc"
)

// The programs that are measured.
const (
	cardguard = "cardguard"
	vmagent   = "vmagent"
	relay     = "relay"
)

// rulesFile holds a proxy's rules, in its own working folder.
const rulesFile = "rules.yaml"

// A proxy is a program with its settings.
type proxy struct {
	program string
	// title is how the table names it.
	title string
	rules string
	args  []string
	// clustered gives cardguard a Valkey.
	clustered bool
	// window, if set, is used as it is, and the scrapes are then not paced.
	window time.Duration
}

func (p proxy) paced() bool { return p.program == cardguard && p.window == 0 }

// A session is a proxy that is running.
type session struct {
	*proc.Process
	dir, writeURL, webURL string
	valkey                *valkey
}

func (b *bench) start(ctx context.Context, p proxy, w *workload, sinkURL string) (s *session, err error) {
	s = &session{}
	if s.dir, err = os.MkdirTemp(b.dir, p.program+"-"); err != nil {
		return nil, err
	}
	defer func(started *session) {
		if err != nil {
			started.stop()
		}
	}(s)
	if err := s.setRules(p.rules); err != nil {
		return nil, err
	}
	if p.clustered {
		if s.valkey, err = startValkey(ctx, b.cores[0], s.dir); err != nil {
			return nil, err
		}
	}
	addresses, err := freeAddresses(2)
	if err != nil {
		return nil, err
	}
	write, web := addresses[0], addresses[1]
	s.writeURL, s.webURL = "http://"+write+"/api/v1/write", "http://"+web
	if w.shape.OTLP {
		s.writeURL = "http://" + write + "/opentelemetry/v1/metrics"
	}

	var binary string
	var args []string
	switch p.program {
	case relay:
		binary, err = b.binary(ctx, b.relay, "bench/relay")
		args = []string{write, sinkURL}
	case vmagent:
		binary, err = tool(vmagent)
		args = []string{"-httpListenAddr=" + write, "-remoteWrite.url=" + sinkURL, "-remoteWrite.forcePromProto", "-opentelemetry.usePrometheusNaming"}
	case cardguard:
		window := p.window
		if p.paced() {
			window = w.window()
		}
		binary = b.cardguard
		args = []string{
			"--write.listen-address=" + write, "--web.listen-address=" + web, "--upstream.url=" + sinkURL,
			"--rules.file=" + rulesFile, fmt.Sprintf("--window=%dms", window.Milliseconds()), "--web.enable-pprof",
		}
		if p.clustered {
			args = append(args, "--cluster.url=redis://"+s.valkey.address)
		}
	}
	if err != nil {
		return nil, err
	}
	if s.Process, err = proc.Start(b.cores[len(b.cores)-1], s.dir, binary, slices.Concat(p.args, args)...); err != nil {
		return nil, err
	}
	return s, await(ctx, s.Process, func() error {
		_, err := fetch(ctx, http.MethodGet, "http://"+write+"/-/ready")
		return err
	})
}

func (s *session) stop() {
	if s.Process != nil {
		s.Kill()
	}
	if s.valkey != nil {
		s.valkey.Kill()
	}
	os.RemoveAll(s.dir)
}

// setRules renames the file into place, so that a reload never sees half of it.
func (s *session) setRules(rules string) error {
	draft := filepath.Join(s.dir, "draft")
	if err := os.WriteFile(draft, []byte(rules), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(s.dir, rulesFile))
}

// await tries ready until it succeeds.
func await(ctx context.Context, p *proc.Process, ready func() error) error {
	deadline := time.After(30 * time.Second)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		case <-p.Exited():
			return p.Explain(errors.New("it ended at its start"))
		case <-deadline:
			return p.Explain(fmt.Errorf("it didn't get ready: %w", err))
		}
	}
}

func freeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close() // not before all are chosen, or two could be the same
		addresses[i] = l.Addr().String()
	}
	return addresses, nil
}

func fetch(ctx context.Context, method, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d %.200q", url, resp.StatusCode, body)
	}
	return body, err
}
