package remotewrite

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"testing"
)

func TestACopyServesNoOtherRequestWhileItCanBeRead(t *testing.T) {
	lendText := func(text string) *http.Request {
		request, _ := lend(t.Context(), &http.Request{}, []byte(text))
		return request
	}
	reportWritten := func(r *http.Request) {
		httptrace.ContextClientTrace(r.Context()).WroteRequest(httptrace.WroteRequestInfo{})
	}
	rest := func(body io.Reader) string { return string(must(io.ReadAll(body))) }

	// A transport may write another request under the same context, such as one for a token.
	unread := lendText("unread")
	reportWritten(unread)

	retried := lendText("retried")
	same(t, "first attempt", rest(retried.Body), "retried")
	reportWritten(retried)
	reportWritten(retried)

	one, other := lendText("1111111"), lendText("2222222")
	same(t, "unread body", rest(unread.Body), "unread")
	same(t, "second attempt", rest(must(retried.GetBody())), "retried")
	same(t, "later bodies", rest(one.Body)+rest(other.Body), "11111112222222")
}
