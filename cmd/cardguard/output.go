package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

// tableRows is what fits a screen beside a report's other tables.
const tableRows = 20

// outputFlags are those of the commands that print a report.
type outputFlags struct {
	format string
	limit  listLength // 0 unless given
}

// listLength is a flag that takes a whole number from 1.
type listLength int

func (l *listLength) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a whole number of at least 1", text)
	}
	*l = listLength(n)
	return nil
}

func (l listLength) String() string { return strconv.Itoa(int(l)) }

func (o *outputFlags) addFormat(cmd *kingpin.CmdClause) {
	cmd.Flag("output", "table, or json for what the API answers.").Short('o').Default("table").EnumVar(&o.format, "table", "json")
}

func (o *outputFlags) addLimit(cmd *kingpin.CmdClause) {
	cmd.Flag("limit", "The length of each list (default 20 in tables, 50 in JSON).").
		Short('n').PlaceHolder("N").SetValue(&o.limit)
}

func (o *outputFlags) isJSON() bool { return o.format == "json" }

func (o *outputFlags) listLength() int {
	switch {
	case o.limit > 0:
		return int(o.limit)
	case o.isJSON():
		return report.DefaultLimit
	}
	return tableRows
}

// printReport prints data as the API would, or else laid out by table.
func printReport[T any](o *outputFlags, data T, table func(*terminal.Printer, T)) error {
	p := stdoutPrinter()
	if !o.isJSON() {
		table(p, data)
	} else if err := p.JSON(fetch.Success(data)); err != nil {
		return err
	}
	return p.Flush()
}

func stdoutPrinter() *terminal.Printer {
	return terminal.NewPrinter(os.Stdout, terminal.WantsColor(os.Stdout))
}

// fail ends a command with an error that may quote a stranger's text.
func fail(code int, err error) error {
	if err == nil {
		return nil
	}
	return exitError{code: code, err: errors.New(terminal.Escape(err.Error()))}
}

// httpFlags are those of the commands that fetch URLs.
type httpFlags struct {
	configFile string
	timeout    time.Duration
}

func (h *httpFlags) add(cmd *kingpin.CmdClause) {
	cmd.Flag("http.config.file", "TLS settings and credentials, in the format of promtool's flag of this name.").
		PlaceHolder("FILE").StringVar(&h.configFile)
	cmd.Flag("timeout", "How long a request may take.").Default("1m").DurationVar(&h.timeout)
}

func (h *httpFlags) client() (*http.Client, error) { return fetch.NewClient(h.configFile, h.timeout) }

// guardFlags are those of the commands that ask a running guard.
type guardFlags struct {
	httpFlags
	url, tenant string
	hasTenant   bool
}

func (g *guardFlags) add(cmd *kingpin.CmdClause) {
	cmd.Flag("url", "The guard's web listener.").Default("http://127.0.0.1:9202").StringVar(&g.url)
	cmd.Flag("tenant", "The tenant to ask about (default: the largest).").IsSetByUser(&g.hasTenant).StringVar(&g.tenant)
	g.httpFlags.add(cmd)
}

// connect returns the guard, and the parameters that every question has. A limit of 0 is left out.
func (g *guardFlags) connect(limit int) (fetch.Guard, url.Values, error) {
	params := url.Values{}
	if g.hasTenant {
		params.Set("tenant", g.tenant)
	}
	if limit > 0 {
		params.Set("limit", strconv.Itoa(limit))
	}
	client, err := g.client()
	return fetch.Guard{Client: client, URL: g.url}, params, err
}
