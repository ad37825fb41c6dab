package main

import "github.com/alecthomas/kingpin/v2"

const completionHelp = `Print a script that completes commands and flags in a shell.`

const completionExamples = `Examples:

  source <(cardguard completion bash)
  source <(cardguard completion zsh)
  cardguard completion fish | source`

// The scripts ask the program through kingpin's --completion-bash. They list the
// commands themselves, since kingpin takes a first word for the default command's.
const (
	commandNames = `{{range .App.Commands}}{{if not .Hidden}} {{.Name}}{{end}}{{end}}`

	bashCompletion = `_cardguard() {
    local current=${COMP_WORDS[COMP_CWORD]} options="` + commandNames + `"
    if [[ $COMP_CWORD -gt 1 || $current == -* ]]; then
        options=$("${COMP_WORDS[0]}" --completion-bash "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    fi
    COMPREPLY=($(compgen -W "$options" -- "$current"))
}
complete -o default -F _cardguard cardguard
`
	zshCompletion = `_cardguard() {
    local -a choices=(` + commandNames + ` )
    if [[ $CURRENT -gt 2 || $words[CURRENT] == -* ]]; then
        choices=($($words[1] --completion-bash "${(@)words[2,CURRENT]}" 2>/dev/null))
    fi
    compadd -a choices || { compset -P '--*='; _files }
}
compdef _cardguard cardguard
`
	fishCompletion = `function __cardguard_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    if test (count $words) -gt 1; or string match -q -- '-*' "$current"
        $words[1] --completion-bash $words[2..] "$current" 2>/dev/null
    else
        printf '%s\n'` + commandNames + `
    end
end
complete -c cardguard -a '(__cardguard_complete)'
`
)

func addCompletionCommand(app *kingpin.Application) {
	templates := map[string]string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}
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
