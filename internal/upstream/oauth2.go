package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/common/config"
	"golang.org/x/oauth2"
)

// withOAuth2 adds tokens to the requests of next. The library fetches them with no
// timeout, so one hung fetch would block every write for good: its connections get a deadline.
func withOAuth2(c *config.OAuth2, timeout time.Duration, next http.RoundTripper) http.RoundTripper {
	var secret config.SecretReader = config.NewInlineSecret(string(cmp.Or(c.ClientSecret, c.ClientCertificateKey)))
	if file := cmp.Or(c.ClientSecretFile, c.ClientCertificateKeyFile); file != "" {
		secret = config.NewFileSecret(file)
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return conn, conn.SetDeadline(time.Now().Add(timeout))
	}
	return quietTokenErrors{config.NewOAuth2RoundTripper(secret, c, next, config.WithDialContextFunc(dial), config.WithKeepAlivesDisabled())}
}

// quietTokenErrors leaves the token server's page out of errors, as it may repeat the secret.
type quietTokenErrors struct{ next http.RoundTripper }

func (q quietTokenErrors) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := q.next.RoundTrip(req)
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("oauth2: the token server answered %d, with the error code %.40q", refused.Response.StatusCode, refused.ErrorCode)
	}
	return response, err
}
