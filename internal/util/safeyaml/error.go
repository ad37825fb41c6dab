// Package safeyaml words the errors of YAML files that hold secrets. Parsers quote
// the text that they stumble over, and a misplaced password is such a text.
package safeyaml

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var redactions = []struct {
	quoted *regexp.Regexp
	safe   string
}{
	{regexp.MustCompile("(?s)cannot (?:unmarshal|decode) !.*"), "this value is of the wrong kind: check its indentation, and the space after each colon"},
	{regexp.MustCompile(`(?s)field ([A-Za-z_-]+|oauth2|sigv4|\w*http2) not found in type.*`), "unknown key $1"},
	{regexp.MustCompile(`(?s)field .* not found in type.*`), "unknown key: check the space after each colon"},
	{regexp.MustCompile(`(?s)(?:unknown )?anchor '.*`), "a value that starts with * or & needs quotes"},
	{regexp.MustCompile(`(?s)invalid map key.*`), "a value that starts with { or [ needs quotes"},
	{regexp.MustCompile(`(?s)parse ".*`), "not a valid URL: special characters in a password need percent-encoding"},
	{regexp.MustCompile(`(?s)crypto/bcrypt: .*`), "each of basic_auth_users needs a bcrypt hash, not a password"},
}

// Redact returns a message without the parts of the file that it quotes.
func Redact(message string) string {
	for _, r := range redactions {
		message = r.quoted.ReplaceAllString(message, r.safe)
	}
	return message
}

var located = regexp.MustCompile(`^(?:unmarshal errors:\s+)?line (\d+): ((?s).*)`)

// Error returns err as "FILE:LINE: cause", redacted. The line is the one that err
// names, else the one given; 0 leaves it out.
func Error(file string, line int, err error) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if m := located.FindStringSubmatch(cause); m != nil {
		line, _ = strconv.Atoi(m[1])
		cause = m[2]
	}
	if line == 0 {
		return fmt.Errorf("%s: %s", file, Redact(cause))
	}
	return fmt.Errorf("%s:%d: %s", file, line, Redact(cause))
}
