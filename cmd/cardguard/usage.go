package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kingpin/v2"
)

// usageError rewords an error of the flag parser, which names neither the flag
// whose value is wrong nor where to find help.
func usageError(args []string, err error) error {
	help := "cardguard --help"
	if context, _ := newApp().ParseContext(args); context != nil {
		if flag, valueErr := firstBadValue(context); valueErr != nil {
			err = fmt.Errorf("--%s: %w", flag, valueErr)
		}
		// A first word that names no command is taken for an argument of the default one.
		if cmd := context.SelectedCommand; cmd != nil && len(args) > 0 && (args[0] == cmd.FullCommand() || strings.HasPrefix(args[0], "-")) {
			help = "cardguard help " + cmd.FullCommand()
		}
	}
	if strings.HasPrefix(err.Error(), "unexpected ") && slices.Contains(args, "--rules.file") {
		err = fmt.Errorf("%w: repeat --rules.file for each file, or put a glob in quotes", err)
	}
	return fail(exitBadInput, fmt.Errorf("%w (see %q)", err, help))
}

func firstBadValue(context *kingpin.ParseContext) (flag string, err error) {
	for _, element := range context.Elements {
		if clause, ok := element.Clause.(*kingpin.FlagClause); ok {
			if err := clause.Model().Value.Set(*element.Value); err != nil {
				return clause.Model().Name, err
			}
		}
	}
	return "", nil
}
