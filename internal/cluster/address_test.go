package cluster

import (
	"strings"
	"testing"
)

func TestABadURLIsRefusedWithoutBeingQuoted(t *testing.T) {
	for url, cause := range map[string]string{
		"valkey:6379":                           "want redis://",
		"http://:secret@valkey":                 "want redis://",
		"redis://:secret%@valkey":               "percent-encoded",
		"redis://user:12/secret@valkey":         "percent-encoded",
		"redis://user:12/a/secret@valkey":       "percent-encoded",
		"redis://user:12?secret@valkey":         "percent-encoded",
		"redis://user:12#secret@valkey":         "percent-encoded",
		"redis://valkey?sentinel_password=a;b":  "percent-encoded",
		"rediss://valkey?ca-file=secret":        "ca_file",
		"redis://:secret@valkey?ca_file=ca.pem": "needs TLS",
		"rediss://:secret@valkey?ca_file=none":  "no such file",
		"rediss://valkey?ca_file=address.go":    "no certificate",
	} {
		if _, err := parseURL(url); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", url, err, cause)
		}
	}
}

func TestTheAdvertisedAddress(t *testing.T) {
	local := "192.0.2.7"
	for _, c := range []struct{ listen, advertise, want string }{
		{"[::]:9203", "", "192.0.2.7:9203"},
		{"192.0.2.1:9203", "", "192.0.2.1:9203"},
		{"[::]:9203", "guard-0.example", "guard-0.example:9203"},
		{"[::]:9203", "guard-0.example:443", "guard-0.example:443"},
		{"[::]:9203", "2001:db8::1", "[2001:db8::1]:9203"},
		{"[::]:9203", "[2001:db8::1]", "[2001:db8::1]:9203"},
	} {
		cluster := &Cluster{opts: Options{ListenAddress: c.listen, AdvertiseAddress: c.advertise}}
		cluster.localHost.Store(&local)
		if got, err := cluster.advertised(), checkAdvertised(c.advertise); got != c.want || err != nil {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
	for _, address := range []string{"https://guard", ":9203", "guard:", "guard:0", "a b"} {
		if checkAdvertised(address) == nil {
			t.Errorf("%q is accepted", address)
		}
	}
}
