package timelines

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/remotewrite"
)

func TestASlowStorageGetsRequestsInParallelAndAllByACleanStop(t *testing.T) {
	const outputs, scrapes, parallel = 6000, 4, 3
	r := newRig(t, dropUser)
	// The storage answers nothing until it has several requests at once.
	underWay, crowded := 0, make(chan struct{})
	release := sync.OnceFunc(func() { close(crowded) })
	giveUp := time.AfterFunc(time.Minute, release)
	r.fault = func(*prompb.WriteRequest) (remotewrite.Answer, bool) {
		if underWay++; underWay == parallel {
			release()
		}
		r.mu.Unlock()
		<-crowded
		r.mu.Lock()
		return remotewrite.Answer{Status: http.StatusNoContent}, true
	}
	for i := range scrapes {
		r.wait(2 * time.Second)
		for batch := range slices.Chunk(r.outputs(outputs, float64(i)), 2000) {
			r.write(batch...)
		}
	}
	r.restart()
	if !giveUp.Stop() {
		t.Error("the requests came one at a time")
	}
	if got := r.stored.Value(t, "sum(count_over_time(hits_total[1m]))", r.now); got != outputs*scrapes {
		t.Errorf("%v of %d samples are stored", got, outputs*scrapes)
	}
	r.wantNoRefusals()
}
