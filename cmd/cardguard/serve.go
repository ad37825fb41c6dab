package main

import (
	"errors"

	"github.com/alecthomas/kingpin/v2"
)

func addServeCommand(app *kingpin.Application) {
	cmd := app.Command("serve", "Run the proxy.").Default()
	addLogFlags(cmd)
	cmd.Action(func(*kingpin.ParseContext) error { return errors.New("serve is not wired yet") })
}
