package upstream

import (
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var credentialsSeed = maphash.MakeSeed()

// HeaderFilter picks the headers of a sender that the storage gets. The zero
// value suits a guard with no credentials of its own.
type HeaderFilter struct {
	// replaced names the credential headers that the guard sets itself.
	replaced []string
	signed   bool
}

func newHeaderFilter(c *fileConfig, u *url.URL) HeaderFilter {
	f := HeaderFilter{signed: c.SigV4 != nil}
	if c.authenticates() || u.User != nil {
		f.replaced = append(f.replaced, "Authorization")
	}
	for name := range c.Headers {
		if name = http.CanonicalHeaderKey(name); isCredential(name) {
			f.replaced = append(f.replaced, name)
		}
	}
	return f
}

// Pass returns a Sender with the headers to pass on, and no tenant yet.
// If forGuard is set, the Authorization header was meant for the guard itself.
func (f HeaderFilter) Pass(received http.Header, forGuard bool) Sender {
	from := Sender{Header: make(http.Header)}
	hopByHop := received["Connection"]
	for name, values := range received {
		if endsHere(name) || httpguts.HeaderValuesContainsToken(hopByHop, name) ||
			slices.Contains(f.replaced, name) || (forGuard && name == "Authorization") ||
			(f.signed && breaksSignature(name)) {
			continue
		}
		from.Header[name] = values
		if isCredential(name) {
			// A sum, since a map has no order.
			for _, value := range values {
				from.Credentials += maphash.Comparable(credentialsSeed, [2]string{name, value})
			}
		}
	}
	return from
}

// endsHere reports whether a header is about the connection to the guard, or about
// the body as it was sent, which the guard may change.
func endsHere(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect", "Accept-Encoding", "Digest", "Repr-Digest",
		"X-Prometheus-Remote-Write-Version", "X-Victoriametrics-Remote-Write-Version":
		return true
	}
	return strings.HasPrefix(name, "Content-")
}

// breaksSignature reports whether a header belongs to the sender's own signature,
// or is one that load balancers append to after the guard has signed it.
func breaksSignature(name string) bool {
	return strings.HasPrefix(name, "X-Amz-") || strings.HasPrefix(name, "X-Forwarded-") || name == "Forwarded" || name == "Via"
}

// isCredential goes by the name, since storages have headers of their own (Api-Key,
// X-Auth-Token). Counting every unknown header would take a request id for new credentials.
func isCredential(name string) bool {
	if name == "User-Agent" || strings.HasSuffix(name, "Idempotency-Key") {
		return false
	}
	for _, word := range [...]string{"Auth", "Token", "Key", "key", "Secret", "Password", "Cookie"} {
		if strings.Contains(name, word) {
			return true
		}
	}
	return false
}
