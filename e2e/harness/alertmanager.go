package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
)

const alertmanagerConfig = `
route: {receiver: test, group_by: ['...'], group_wait: 100ms, group_interval: 500ms}
receivers: [{name: test, webhook_configs: [{url: %q, send_resolved: true}]}]
`

// Alert is an alert as Alertmanager tells a receiver of it.
type Alert struct {
	// Status is "firing" or "resolved".
	Status              string
	Labels, Annotations map[string]string
	StartsAt, EndsAt    time.Time
}

// Alertmanager is a running Alertmanager, with a receiver for all its alerts.
type Alertmanager struct {
	*Process
	URL string

	mu       sync.Mutex
	notified []Alert
}

// StartAlertmanager starts an Alertmanager that has no peers.
func StartAlertmanager(t testing.TB) *Alertmanager {
	t.Helper()
	address := FreeAddress(t)
	a := &Alertmanager{URL: "http://" + address}
	receiver := httptest.NewServer(http.HandlerFunc(a.receive))
	t.Cleanup(receiver.Close)
	a.Process = Run(t, Answers(a.URL+"/-/ready"), Tool(t, "alertmanager"),
		"--config.file="+WriteFile(t, "alertmanager.yaml", fmt.Sprintf(alertmanagerConfig, receiver.URL)),
		"--web.listen-address="+address, "--web.external-url="+a.URL, "--cluster.listen-address=")
	return a
}

func (a *Alertmanager) receive(w http.ResponseWriter, r *http.Request) {
	var message struct{ Alerts []Alert }
	if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.notified = append(a.notified, message.Alerts...)
}

// Notified returns every notification so far, oldest first.
func (a *Alertmanager) Notified() []Alert {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.notified)
}
