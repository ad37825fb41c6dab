package remotewrite

import (
	"net/url"
	"slices"
	"strings"
)

// minSecretBytes keeps a value such as the 1 of ?version=1 from being blotted out of every message.
const minSecretBytes = 6

// secretsOf returns what hides a URL's credentials and query in a message, where
// a transport or a receiver's error page may have repeated them.
func secretsOf(u *url.URL) *strings.Replacer {
	password, hasPassword := u.User.Password()
	secrets := []string{u.RawQuery, u.User.String(), password}
	if !hasPassword {
		secrets = append(secrets, u.User.Username())
	}
	for _, values := range u.Query() {
		for _, value := range values {
			secrets = append(secrets, value, url.QueryEscape(value))
		}
	}
	// The longest goes first, in case another is its prefix.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecretBytes {
			pairs = append(pairs, secret, "<secret>")
		}
	}
	return strings.NewReplacer(pairs...)
}
