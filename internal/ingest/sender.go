package ingest

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/cardguard/cardguard/internal/upstream"
)

const maxTenantLength = 256

// senderOf says who sent r. The tenant comes only from what the storage will see.
func (h *Handler) senderOf(r *http.Request) (upstream.Sender, error) {
	forGuard := h.checksPasswords != nil && len(r.Header["Authorization"]) > 0 && h.checksPasswords()
	from := h.filter.Pass(r.Header, forGuard)

	// Storages differ in which header they read. If these disagreed, the samples
	// could be stored for one tenant and charged to another.
	for _, name := range h.tenantHeaders {
		for _, tenant := range from.Header[name] {
			if tenant != "" && from.Tenant != "" && tenant != from.Tenant {
				return from, fmt.Errorf("the headers of --tenant.header (%s) name more than one tenant", strings.Join(h.tenantHeaders, ", "))
			}
			if tenant != "" {
				from.Tenant = tenant
			}
		}
	}
	if from.Tenant == "" && len(from.Header["Authorization"]) > 0 {
		user, _, _ := r.BasicAuth()
		// A clone, or the tenant's name would keep the password in memory with it.
		from.Tenant = strings.Clone(user)
	}

	if len(from.Tenant) > maxTenantLength {
		return from, fmt.Errorf("the tenant's name has %d bytes, over the fixed limit of %d", len(from.Tenant), maxTenantLength)
	}
	if !utf8.ValidString(from.Tenant) {
		return from, errors.New("the tenant's name is not UTF-8")
	}
	return from, nil
}
