package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/server"
	"github.com/cardguard/cardguard/internal/upstream"
)

func addServeCommand(app *kingpin.Application) {
	cmd := app.Command("serve", "Run the proxy. This is the default command. With no rules it only observes.").Default()
	c := server.DefaultConfig()

	cmd.Flag("upstream.url", "The storage's remote-write URL.").PlaceHolder("URL").StringVar(&c.UpstreamURL)
	discard := cmd.Flag("upstream.none", "Instead of a URL: analyse and discard, as an extra remote_write target.").Bool()
	cmd.Flag("upstream.config.file", "Credentials, TLS, proxy, headers and timeout for the storage, spelled as in a remote_write block.").
		PlaceHolder("FILE").StringVar(&c.UpstreamConfigFile)
	cmd.Flag("rules.file", "A rules file or a glob, reloaded when it changes. Repeatable.").PlaceHolder("FILE").StringsVar(&c.RulesFiles)
	addQueriesFlags(cmd, &c.Queries, "Queries to recommend savings for, and to alert on if a rule breaks one.")

	cmd.Flag("write.listen-address", "Where senders write.").Default(c.Write.Address).StringVar(&c.Write.Address)
	cmd.Flag("write.config.file", "TLS and basic auth for senders, in exporter-toolkit's format.").PlaceHolder("FILE").StringVar(&c.Write.ConfigFile)
	cmd.Flag("write.max-request-size", "The largest request, both as sent and decompressed.").
		Default(size(c.MaxRequestSize).String()).SetValue((*size)(&c.MaxRequestSize))
	cmd.Flag("otlp.config.file", "How OTLP metrics are named, spelled as in Prometheus's otlp block.").PlaceHolder("FILE").StringVar(&c.OTLPConfigFile)
	cmd.Flag("web.listen-address", "Where reports, pages and /metrics are.").Default(c.Web.Address).StringVar(&c.Web.Address)
	cmd.Flag("web.config.file", "TLS and basic auth for readers, in exporter-toolkit's format.").PlaceHolder("FILE").StringVar(&c.Web.ConfigFile)
	cmd.Flag("web.external-url", "Where people reach the pages, for links in alerts.").PlaceHolder("URL").StringVar(&c.ExternalURL)
	cmd.Flag("web.enable-pprof", "Serve Go's profiles under /debug/pprof.").BoolVar(&c.EnablePprof)

	cmd.Flag("window", "How long a silent series counts as active. At least 2s.").
		Default(model.Duration(c.Window).String()).SetValue((*duration)(&c.Window))
	cmd.Flag("storage.path", "The folder for state that outlives a restart.").Default(c.StoragePath).StringVar(&c.StoragePath)
	cmd.Flag("memory.limit", "Resident memory stays below this. The default is the container's limit, else 2GiB.").
		Default(size(c.MemoryLimit).String()).SetValue((*size)(&c.MemoryLimit))
	tenantHeaders := cmd.Flag("tenant.header", "A header that names the tenant. Repeatable; empty for none.").Default(c.TenantHeaders...).Strings()
	replicaLabels := cmd.Flag("ha.replica-label", "A label that tells replicas apart. Repeatable; empty for none.").Default(c.ReplicaLabels...).Strings()
	cmd.Flag("ha.cluster-label", "The label by which the storage knows an HA pair. Rules leave it on every series that has a replica label. By default it is cluster, for series with __replica__.").
		PlaceHolder("NAME").StringVar(&c.ClusterLabel)
	cmd.Flag("team.label", "The label whose value is a series' team.").Default(c.TeamLabel).StringVar(&c.TeamLabel)
	cmd.Flag("price", "What a thousand forwarded series cost in a month, such as '$6.50'. Counts are then shown as money too.").
		PlaceHolder("PRICE").SetValue(&c.Price)
	cmd.Flag("history.retention", "How long counts, findings and events are kept.").
		Default("35d").SetValue((*duration)(&c.HistoryRetention))
	cmd.Flag("alertmanager.url", "An Alertmanager that gets findings and full budgets. Repeatable.").PlaceHolder("URL").StringsVar(&c.AlertmanagerURLs)
	cmd.Flag("cluster.url", "redis://… or rediss://…: the Valkey or Redis that several guards share.").
		Envar("CARDGUARD_CLUSTER_URL").PlaceHolder("URL").StringVar(&c.Cluster.URL)
	cmd.Flag("cluster.listen-address", "Where the other guards call this one. The default is a free port on the write listener's host.").
		PlaceHolder("HOST:PORT").StringVar(&c.Cluster.ListenAddress)
	cmd.Flag("cluster.advertise-address", "Under which address the other guards reach that listener, if it can't be worked out.").
		PlaceHolder("HOST[:PORT]").StringVar(&c.Cluster.AdvertiseAddress)
	newLogger := addLogFlags(cmd)

	cmd.Action(func(*kingpin.ParseContext) error {
		if *discard {
			c.Storage = upstream.Discard
		}
		c.TenantHeaders, c.ReplicaLabels, c.Logger = withoutEmpty(*tenantHeaders), withoutEmpty(*replicaLabels), newLogger()
		return serve(c)
	})
}

func serve(c server.Config) error {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, restoreSignals)

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	c.Reload = hangups

	c.Process = memory.LimitProcess(c.MemoryLimit)
	return server.Run(ctx, c)
}

func withoutEmpty(values []string) []string {
	return slices.DeleteFunc(values, func(v string) bool { return v == "" })
}

// size is a flag in bytes. Its units are powers of 1024, as in Prometheus's flags,
// and it also takes Kubernetes's spelling, 512Mi, and a plain number.
type size int64

func (s *size) Set(text string) error {
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	shift, known := map[string]int{
		"": 0, "b": 0, "kib": 10, "ki": 10, "kb": 10, "mib": 20, "mi": 20, "mb": 20, "gib": 30, "gi": 30, "gb": 30, "tib": 40, "ti": 40, "tb": 40,
	}[strings.ToLower(text[len(number):])]
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if value = math.Ldexp(value, shift); err != nil || !known || !(value >= 0 && value < 1<<62) {
		return fmt.Errorf("%q is not a size, such as 512MiB or 2GiB", text)
	}
	*s = size(value)
	return nil
}

func (s size) String() string {
	switch {
	case s%(1<<30) == 0:
		return fmt.Sprintf("%dGiB", s>>30)
	case s%(1<<20) == 0:
		return fmt.Sprintf("%dMiB", s>>20)
	}
	return fmt.Sprintf("%dB", int64(s))
}

// duration is a flag that takes Prometheus's spelling (1d) and Go's (2.5s).
type duration time.Duration

func (d *duration) Set(text string) error {
	if parsed, err := time.ParseDuration(text); err == nil {
		*d = duration(parsed)
	} else if (*model.Duration)(d).Set(text) != nil {
		return fmt.Errorf("%q is not a duration, such as 20m or 1h", text)
	}
	return nil
}

func (d duration) String() string { return model.Duration(d).String() }
