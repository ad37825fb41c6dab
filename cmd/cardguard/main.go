// Cardguard is a proxy between Prometheus and its remote storage that counts
// series, names the label behind an explosion, and holds it by rules.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"runtime/debug"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/promslog"
	promslogflag "github.com/prometheus/common/promslog/flag"
	"github.com/prometheus/common/version"
)

const help = `Guards a Prometheus remote storage against cardinality explosions.

Examples:

  # See it work, with nothing else installed.
  cardguard demo

  # Stand between Prometheus and the storage.
  cardguard --upstream.url=http://mimir:8080/api/v1/push --rules.file=rules.yaml

  # Only watch, as an extra remote_write target.
  cardguard --upstream.none

  # Ask a running guard.
  cardguard top

Run "cardguard help COMMAND" for a command's flags; those of the proxy are under "serve".`

// exitBadInput is for a mistake on the command line, and for analyze also one in its input.
const exitBadInput = 2

func main() { os.Exit(run(os.Args[1:])) }

// run runs a command, and returns the exit code.
func run(args []string) int {
	app, understood := newApp(), false
	// The application's action comes after all parsing, and before the command's.
	app.Action(func(*kingpin.ParseContext) error {
		understood = true
		return nil
	})
	_, err := app.Parse(args)
	switch {
	case err == nil:
		return 0
	case !understood:
		err = usageError(args, err)
	}
	return printError(err)
}

func newApp() *kingpin.Application {
	app := kingpin.New("cardguard", help).UsageWriter(os.Stdout)
	app.HelpFlag.Short('h')
	app.Version(versionText())

	addServeCommand(app)
	addDemoCommand(app)
	addCheckCommand(app)
	addAnalyzeCommand(app)
	addRecommendCommand(app)
	addTopCommand(app)
	addExplainCommand(app)
	addCompletionCommand(app)
	showLongHelp(app)
	return app
}

// exitError is what an action returns to choose the exit code. With a nil err nothing is printed.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// printError tells the user why the command failed, and returns the exit code.
func printError(err error) int {
	exit := exitError{code: 1, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "cardguard:", withoutURLSecrets(err.Error()))
	}
	return exit.code
}

var (
	urlUser  = regexp.MustCompile(`://[^\s/]*@`)
	urlQuery = regexp.MustCompile(`(://[^\s?]*)\?[^\s"']*`)
)

// withoutURLSecrets is for the flag parser, which quotes a stray argument whole.
func withoutURLSecrets(message string) string {
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(message, "://"), "$1")
}

// addLogFlags gives cmd --log.level and --log.format. Call the result in its action.
func addLogFlags(cmd *kingpin.CmdClause) func() *slog.Logger {
	config := &promslog.Config{Level: promslog.NewLevel(), Format: promslog.NewFormat()}
	cmd.Flag(promslogflag.LevelFlagName, promslogflag.LevelFlagHelp).
		Default("info").HintOptions(promslog.LevelFlagOptions...).SetValue(config.Level)
	cmd.Flag(promslogflag.FormatFlagName, promslogflag.FormatFlagHelp).
		Default("logfmt").HintOptions(promslog.FormatFlagOptions...).SetValue(config.Format)
	return func() *slog.Logger { return promslog.New(config) }
}

// versionText falls back on the module's version, since "go install" sets no linker flags.
func versionText() string {
	if info, ok := debug.ReadBuildInfo(); ok && version.Version == "" {
		version.Version = info.Main.Version
	}
	return version.Print("cardguard")
}
