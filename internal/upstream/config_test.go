package upstream

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMistakesNameTheLineAndNoSecret(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{"remote_timeout: 5s\nbasic_auth: hunter2\n", ":2: this value is of the wrong kind"},
		{"basic_auth:\n  password:hunter2\n", ":2: this value is of the wrong kind"},
		{"basic_auth: {username: a, password:hunter2}\n", ":1: unknown key: check"},
		{"basic_auth:\n  username: a\n  pasword: hunter2\n", ":3: unknown key pasword"},
		{"basic_auth:\n  password: *hunter2\n", "starts with * or & needs quotes"},
		{"basic_auth:\n  password: !!int hunter2\n", ":1: this value is of the wrong kind"},
		{"basic_auth:\n  password: {hunter2}\n", ":2: this value is of the wrong kind"},
		{"basic_auth:\n  password: @hunter2\n", ":2: found character"},
		{"\nbasic_auth:\n", ":2: basic_auth: has nothing under it"},
		{"basic_auth: {password: hunter2, password_file: upstream.yaml}\n", ":1: basic_auth: at most one"},
		{"basic_auth: {password_file: missing}\n", "missing: no such file"},
		{"basic_auth: {password: hunter2}\nauthorization: {credentials: hunter2}\n", ":2: authorization: can't be used together with basic_auth"},
		{"authorization: {type: Bearer}\n", ":1: authorization: needs credentials"},
		{"oauth2: {client_secret: hunter2}\n", ":1: oauth2: oauth2 client_id"},
		{"\n\nsigv4: {secret_key: hunter2}\n", ":3: must provide"},
		{"\nproxy_url: http://a:hunter2%zz@proxy\n", ":2: not a valid URL"},
		{"proxy_url: a:hunter2@proxy\n", ":1: proxy_url: needs a scheme"},
		{"headers: {Authorization: hunter2}\n", ":1: headers: Authorization can't be set"},
		{"headers: {X-Key:hunter2}\n", ":1: headers: a header's name is not valid"},
		{"headers:\n  X-Key: |\n    hunter2\n", ":1: headers: the value of X-Key"},
		{"tls_config: {ca_file: missing}\n", ":1: tls_config: "},
		{"tls_config: {cert: hunter2, key: hunter2}\n", ":1: tls_config: "},
		{"\nremote_timeout: 30\n", ":2: not a valid duration"},
		{"remote_timeout: 0s\n", ":1: remote_timeout: must be more"},
		{"url: http://a:hunter2@storage\n", ":1: unknown key url"},
		{"hunter2\n", ":1: this value is of the wrong kind"},
		{"remote_timeout: 1s\n---\nbasic_auth: {password: hunter2}\n", "more than one YAML document"},
	} {
		_, err := New(Options{URL: "http://storage.invalid", ConfigFile: writeConfig(t, c.content, nil)})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "upstream.yaml") || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q gives %v, want %q", c.content, err, c.want)
		}
	}
}

func TestABadURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{"http://a:hunter2%zz@host", "http://a:hunter2/x@host", "http://a:1#hunter2@host", "a:hunter2@host/push", "host:9090/hunter2", "http:///hunter2"} {
		if _, err := New(Options{URL: url}); err == nil || !strings.HasPrefix(err.Error(), "--upstream.url: ") || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s gives %v", url, err)
		}
	}
	_, err := New(Options{URL: "http://a:hunter2@host", ConfigFile: writeConfig(t, "authorization: {credentials: x}", nil)})
	if err == nil || !strings.Contains(err.Error(), "keep one") {
		t.Errorf("credentials in both places give %v", err)
	}
}

func TestOwnCredentialsReplaceTheSenders(t *testing.T) {
	tokens := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret != "hunter2" {
			http.Error(w, "wrong secret", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "issued", "token_type": "Bearer"}`)
	}))
	const basic = "Basic YTpodW50ZXIy"
	for name, c := range map[string]struct{ user, config, want string }{
		"none":           {"", "", "Bearer sender"},
		"only a comment": {"", "# nothing yet\n", "Bearer sender"},
		"URL":            {"a:hunter2@", "", basic},
		"basic_auth":     {"", "basic_auth:\n  username: a\n  password_file: secret\n", basic},
		"from Windows":   {"", "\ufeff---\r\nbasic_auth:\r\n\r\n  username: a\r\n  password: hunter2", basic},
		"authorization":  {"", "authorization: {credentials_file: secret}", "Bearer hunter2"},
		"oauth2":         {"", "oauth2: {client_id: a, client_secret_file: secret, token_url: '" + tokens + "'}", "Bearer issued"},
	} {
		t.Run(name, func(t *testing.T) {
			storage, url := newRecorder(t)
			r := newRemote(t, Options{
				URL:        strings.Replace(url, "//", "//"+c.user, 1),
				ConfigFile: writeConfig(t, c.config, map[string]string{"secret": "hunter2\r\n"}),
			})
			answer := r.Send(t.Context(), oneSample(), r.HeaderFilter().Pass(http.Header{"Authorization": {"Bearer sender"}}, false))
			if !answer.OK() {
				t.Fatalf("%d %s", answer.Status, answer.Body)
			}
			if got := storage.take()[0].Header["Authorization"]; len(got) != 1 || got[0] != c.want {
				t.Errorf("the storage got %q, want %q", got, c.want)
			}
		})
	}
}

func TestSigV4SignsWithFixedKeys(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", absent)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", absent)
	t.Setenv("AWS_PROFILE", "")
	storage, url := newRecorder(t)
	r := newRemote(t, Options{URL: url, ConfigFile: writeConfig(t, "sigv4: {region: eu-west-1, access_key: EXAMPLE, secret_key: hunter2}\nheaders: {X-Team: a}", nil)})

	r.Send(t.Context(), oneSample(), r.HeaderFilter().Pass(http.Header{
		"Authorization": {"theirs"}, "X-Amz-Security-Token": {"theirs"}, "X-Forwarded-For": {"theirs"},
	}, false))
	header := storage.take()[0].Header
	for _, want := range []string{"AWS4-HMAC-SHA256 Credential=EXAMPLE/", "/eu-west-1/aps/aws4_request", ";x-team, Signature="} {
		if !strings.Contains(header.Get("Authorization"), want) {
			t.Errorf("%q lacks %q", header.Get("Authorization"), want)
		}
	}
	if all := fmt.Sprint(header); strings.Contains(all, "theirs") {
		t.Errorf("the sender's headers got into the signed request: %s", all)
	}
}

func TestTLSTrustsOnlyTheGivenAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(&recorder{status: http.StatusNoContent})
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))

	for config, want := range map[string]int{"": 503, "tls_config: {ca_file: ca.pem}": 204} {
		r := newRemote(t, Options{URL: server.URL, ConfigFile: writeConfig(t, config, map[string]string{"ca.pem": ca})})
		if answer := r.Send(t.Context(), oneSample(), Sender{}); answer.Status != want {
			t.Errorf("%q gives %d %s", config, answer.Status, answer.Body)
		}
	}
}

func TestProxyAndHeaders(t *testing.T) {
	proxy, proxyURL := newRecorder(t)
	r := newRemote(t, Options{
		URL:        "http://storage.invalid/push?db=main",
		ConfigFile: writeConfig(t, "proxy_url: "+proxyURL+"\nheaders: {x-scope-orgid: 1234}", nil),
	})
	from := sender("theirs", "token")
	r.Send(t.Context(), oneSample(), from)

	got := proxy.take()[0]
	if got.RequestURI != "http://storage.invalid/push?db=main" || fmt.Sprint(got.Header["X-Scope-Orgid"]) != "[1234]" {
		t.Errorf("the proxy got %s with %v", got.RequestURI, got.Header)
	}
	if from.Header.Get("X-Scope-OrgID") != "theirs" {
		t.Error("the sender's headers were changed")
	}
}

func TestRemoteTimeoutCoversTheStorageAndTheTokenServer(t *testing.T) {
	hung := make(chan struct{})
	url := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-hung }))
	defer close(hung)
	for _, auth := range []string{"", "oauth2: {client_id: a, token_url: '" + url + "'}"} {
		r := newRemote(t, Options{URL: url, ConfigFile: writeConfig(t, "remote_timeout: 20ms\n"+auth, nil)})
		if answer := r.Send(t.Context(), oneSample(), Sender{}); answer.Status != 503 || !strings.Contains(string(answer.Body), "20ms") {
			t.Errorf("%q gives %d %s", auth, answer.Status, answer.Body)
		}
	}
}

func TestARefusalOfOwnCredentialsIsRetriedAndShowsNoSecret(t *testing.T) {
	// A token server and a storage that repeat what they were sent.
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprint(r.Header, r.Form, password), http.StatusUnauthorized)
	}))
	for _, config := range []string{
		"authorization: {credentials: hunter2}",
		"basic_auth: {username: a, password: hunter2}",
		"headers: {X-Api-Key: hunter2}",
		"oauth2: {client_id: a, client_secret: hunter2, token_url: '" + url + "'}",
	} {
		var log strings.Builder
		r := newRemote(t, Options{URL: url, ConfigFile: writeConfig(t, config, nil), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		answer := r.Send(t.Context(), oneSample(), Sender{})
		if answer.Status != 503 || !strings.Contains(log.String(), "401") || strings.Contains(string(answer.Body)+log.String(), "hunter2") {
			t.Errorf("%s gives %d %q, and logs %q", config, answer.Status, answer.Body, log.String())
		}
	}
}

func FuzzLoadConfig(f *testing.F) {
	f.Add("basic_auth: {username: a}\nheaders: {a: b}\n---\n")
	f.Add("x: &x {remote_timeout: 1s}\n<<: *x\n")
	path := writeConfig(f, "", nil)
	f.Fuzz(func(t *testing.T, content string) {
		if strings.Contains(content, "_file") {
			return // It would name any file of this machine.
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadConfig(path); err != nil && !strings.HasPrefix(err.Error(), path) {
			t.Errorf("%q does not name the file", err)
		}
	})
}
