package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/bench/proc"
)

type valkey struct {
	*proc.Process
	address string
	// empty is its use before the guard came.
	empty valkeyUse
}

type valkeyUse struct {
	bytes, commands int64
	cpu             time.Duration
}

func startValkey(ctx context.Context, core int, dir string) (*valkey, error) {
	binary, err := tool("valkey-server")
	if err != nil {
		return nil, err
	}
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	v := &valkey{address: addresses[0]}
	host, port, err := net.SplitHostPort(v.address)
	if err != nil {
		return nil, err
	}
	if v.Process, err = proc.Start(core, dir, binary, "--bind", host, "--port", port, "--save", ""); err != nil {
		return nil, err
	}
	err = await(ctx, v.Process, func() (err error) {
		v.empty, err = v.use(ctx)
		return err
	})
	if err != nil {
		v.Kill()
		return nil, err
	}
	return v, nil
}

func (v *valkey) use(ctx context.Context) (u valkeyUse, err error) {
	client, err := valkeygo.NewClient(valkeygo.ClientOption{InitAddress: []string{v.address}, ForceSingleClient: true, DisableCache: true})
	if err != nil {
		return u, err
	}
	defer client.Close()
	info, err := client.Do(ctx, client.B().Info().Build()).ToString()
	if err != nil {
		return u, err
	}
	read := func(field string, into *int64) error {
		_, after, _ := strings.Cut(info, "\n"+field+":")
		_, err := fmt.Sscan(after, into)
		return err
	}
	u.cpu, err = v.CPU()
	err = cmp.Or(err, read("used_memory", &u.bytes), read("total_commands_processed", &u.commands))
	return u, err
}

// watchValkey notes what Valkey holds for each admitted series, and how busy the
// measured scrapes keep it. The bytes include the sketches, and the commands those
// that scripts run.
func watchValkey(ctx context.Context, s *session) (func(*result) error, error) {
	before, err := s.valkey.use(ctx)
	return func(r *result) error {
		after, err := s.valkey.use(ctx)
		admitted, reportErr := s.forwardedSeries(ctx)
		commands, samples := float64(after.commands-before.commands), float64(r.samples)
		r.note = fmt.Sprintf("Valkey: %.0f bytes for each of %d series; %.0f commands a second at %.2f million samples a second; %.1f ns of CPU a sample",
			float64(after.bytes-s.valkey.empty.bytes)/float64(admitted), admitted,
			commands/r.elapsed.Seconds(), samples/1e6/r.elapsed.Seconds(), float64(after.cpu-before.cpu)/samples)
		return cmp.Or(err, reportErr, s.isInCluster(ctx))
	}, err
}

// isInCluster fails for a guard that has lost Valkey, which still forwards, and at less cost.
func (s *session) isInCluster(ctx context.Context) error {
	metrics, err := fetch(ctx, http.MethodGet, s.webURL+"/metrics")
	if err == nil && !bytes.Contains(metrics, []byte("\ncardguard_cluster_up 1\n")) {
		return errors.New("the guard has lost Valkey")
	}
	return err
}
