package server

import (
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"
)

// withProfiles adds /debug/pprof. It leaves out cmdline, since a URL in a flag may hold
// a password, and shows nothing to a reader who is confined to a tenant.
func withProfiles(next http.Handler, tenantHeaders []string) http.Handler {
	profiles := http.NewServeMux()
	profiles.HandleFunc("/debug/pprof/", pprof.Index)
	profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
	profiles.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		confined := slices.ContainsFunc(tenantHeaders, func(name string) bool { return r.Header.Values(name) != nil })
		if strings.HasPrefix(r.URL.Path, "/debug/pprof") && !confined {
			profiles.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}
