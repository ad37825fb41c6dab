package admission

import "time"

// A sender's shards each bring some parts of a new histogram, at about the same time. Near
// a maximum its size decides verdicts, so a request waits for the others to show it.

const (
	// Each wait holds up a shard. So a tenant has waitsInARow, and then waits for one part in waitEvery of the time.
	waitsInARow, waitEvery = 3, 12
	// checksPerWait is how often a waiting request is judged again.
	checksPerWait = 30
)

// waits rations a tenant's waiting.
type waits struct {
	// until is the end of the last wait, and paidUntil the time by which all will have been made up for.
	until, paidUntil time.Time
}

// begin returns the end of a wait of at most the given length, or the zero Time.
func (w *waits) begin(length time.Duration) time.Time {
	now := time.Now()
	if owed := max(0, w.paidUntil.Sub(now)); owed < waitsInARow*waitEvery*length {
		added := length - max(0, w.until.Sub(now))
		w.until, w.paidUntil = now.Add(length), now.Add(owed+waitEvery*added)
	}
	if !now.Before(w.until) {
		return time.Time{}
	}
	return w.until
}

// mayWait reports whether a verdict that rests on a guess can be put off.
func (j *judge) mayWait() bool {
	if j.explaining || j.surveying {
		return j.surveying
	}
	if j.batch.waitsUntil.IsZero() {
		j.batch.waitsUntil = j.waits.begin(j.batch.Patience)
	}
	return !j.batch.waitsUntil.IsZero() && !j.hasWaited
}

// Await follows Decide. If that has left some misses in doubt, it gives other requests
// a moment to come, and reports that Decide must be called again.
func (b *Batch) Await() (again bool) {
	if b.inDoubt {
		time.Sleep(b.Patience / checksPerWait)
	}
	return b.inDoubt
}
