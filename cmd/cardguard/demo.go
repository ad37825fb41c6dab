package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/demo"
	"github.com/cardguard/cardguard/internal/server"
)

const demoExamples = `Examples:

  cardguard demo
  cardguard demo --web.listen-address=:8080`

func addDemoCommand(app *kingpin.Application) {
	cmd := app.Command("demo", "Run a guard with built-in traffic, an explosion and a stand-in storage.").HelpLong(demoExamples)
	c := server.DefaultConfig()
	cmd.Flag("write.listen-address", "Where the demo's senders write.").Default(c.Write.Address).StringVar(&c.Write.Address)
	cmd.Flag("web.listen-address", "Where reports, pages and /metrics are.").Default(c.Web.Address).StringVar(&c.Web.Address)
	cmd.Action(func(*kingpin.ParseContext) error {
		// The story takes the place of the log, but for trouble.
		c.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

		// A closed terminal ends the demo too, so that it removes its temporary folder.
		ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer restoreSignals()
		return demo.Run(ctx, c, stdoutPrinter())
	})
}
