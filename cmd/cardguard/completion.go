package main

import "github.com/alecthomas/kingpin/v2"

const completionHelp = `Print a script that completes commands and flags in a shell.`

const completionExamples = `Examples:

  source <(cardguard completion bash)
  source <(cardguard completion zsh)
  cardguard completion fish | source`

// Like kingpin's scripts, this asks the program itself. Flags are offered only
// for a word that starts with "--".
const fishCompletionTemplate = `function __{{.App.Name}}_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] --completion-bash $words[2..] "$current" 2>/dev/null
end
complete -c {{.App.Name}} -a '(__{{.App.Name}}_complete)'
`

func addCompletionCommand(app *kingpin.Application) {
	templates := map[string]string{
		"bash": kingpin.BashCompletionTemplate,
		"zsh":  kingpin.ZshCompletionTemplate,
		"fish": fishCompletionTemplate,
	}
	shells := []string{"bash", "zsh", "fish"}
	cmd := app.Command("completion", completionHelp).HelpLong(completionExamples)
	shell := cmd.Arg("shell", "bash, zsh or fish.").Required().HintOptions(shells...).Enum(shells...)
	cmd.Action(func(context *kingpin.ParseContext) error {
		return app.UsageForContextWithTemplate(context, 2, templates[*shell])
	})
}

// showLongHelp puts a command's examples at the end of its own help, and keeps
// them out of the list of commands.
func showLongHelp(app *kingpin.Application) {
	app.UsageTemplate(kingpin.DefaultUsageTemplate + "{{with .Context.SelectedCommand}}{{with .HelpLong}}{{.}}\n{{end}}{{end}}")
}
