package sendqueue

import (
	"bytes"
	"net/http"
	"slices"

	"github.com/prometheus/prometheus/storage"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/remotewrite"
)

const (
	// Where the storage keeps nothing of a refused request, a search may first make the requests that reach
	// one series, and earns one more with each sample that it rescues. That lasts while up to a twentieth are bad.
	requestsToOneSeries = 16
	// splitsAtAnyPace find about three bad series, however slow the storage is.
	splitsAtAnyPace = 60
)

// isAboutSeries reports whether some of a refused request might be taken by itself. Mimir, and a
// receiver of 2.0 that says so, has kept the good samples already.
func isAboutSeries(answer remotewrite.Answer) bool {
	statuses := []int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
	keptTheRest := answer.Status == http.StatusBadRequest && bytes.Contains(answer.Body, []byte("err-mimir-")) || answer.Written != remotewrite.Counts{}
	return slices.Contains(statuses, answer.Status) && !keptTheRest
}

// search gets the good samples of a refused batch in, from its start. After each bad series it tries
// as many samples as there have been for each so far, which takes few requests whether they are rare or common.
func (a *attempt) search(batch []merge.Sample, refusal remotewrite.Answer) {
	done, found := 0, 0
	passBad := func(part []merge.Sample, answer remotewrite.Answer) {
		done, found = done+a.bisect(part, answer), found+1
		// The later samples of a bad series are mostly all good or all bad, and say nothing of the others.
		from := done
		for done < len(batch) && batch[done].Series.Family() == batch[from-1].Series.Family() {
			done++
		}
		if done > from {
			a.searchSeries(batch[from:done], answer)
		}
	}
	for passBad(batch, refusal); done < len(batch); {
		part := batch[done:]
		if !a.maySplit() {
			a.giveUp(part, refusal, false)
			return
		}
		if usual := done/found + 1; 2*usual < len(part) && !isOneScrape(part) && a.unsent == nil {
			part, _ = cutNear(part, usual)
		}
		if answer, refused := a.postPart(part, refusal); refused {
			passBad(part, answer)
		} else {
			done += len(part)
		}
	}
}

// searchSeries posts samples of one series, and then each half of what is refused.
func (a *attempt) searchSeries(batch []merge.Sample, refusal remotewrite.Answer) {
	if !a.maySplit() {
		a.giveUp(batch, refusal, false)
	} else if answer, refused := a.postPart(batch, refusal); refused {
		if left, right := halve(batch); left == nil {
			a.giveUp(batch, answer, true)
		} else {
			a.searchSeries(left, answer)
			a.searchSeries(right, answer)
		}
	}
}

// bisect sends a refused batch up to its first bad series, and returns how many samples that has settled.
func (a *attempt) bisect(batch []merge.Sample, refusal remotewrite.Answer) (done int) {
	left, right := halve(batch)
	if left == nil || !a.maySplit() {
		a.giveUp(batch, refusal, true)
		return len(batch)
	}
	if answer, refused := a.postPart(left, refusal); refused {
		return a.bisect(left, answer)
	}
	if !isOneScrape(right) && a.unsent == nil {
		return len(left) + a.bisect(right, refusal) // the bad one must be there
	}
	// The storage may have minded only the two together.
	if !a.maySplit() {
		a.giveUp(right, refusal, true)
	} else if answer, refused := a.postPart(right, refusal); refused {
		a.giveUp(right, answer, true)
	}
	return len(batch)
}

// postPart posts some of a batch that has had a refusal.
func (a *attempt) postPart(part []merge.Sample, refusal remotewrite.Answer) (answer remotewrite.Answer, refused bool) {
	if answer, refused = a.post(part); answer.OK() && hasKeptNothing(refusal) {
		a.earned += len(part)
	}
	return answer, refused
}

// hasKeptNothing knows Prometheus, which takes a whole request back, by answers that begin with its bare errors.
func hasKeptNothing(answer remotewrite.Answer) bool {
	causes := []error{storage.ErrOutOfOrderSample, storage.ErrOutOfBounds, storage.ErrTooOldSample, storage.ErrDuplicateSampleForTimestamp}
	return slices.ContainsFunc(causes, func(cause error) bool { return bytes.HasPrefix(answer.Body, []byte(cause.Error())) })
}

// maySplit spends a request, unless the round has taken so long that senders would soon wait.
// After a failure none is needed, since post only keeps what it is given.
func (a *attempt) maySplit() bool {
	switch {
	case a.unsent != nil:
		return true
	case a.splits.Add(1) > splitsAtAnyPace && a.now().Sub(a.began) >= maxWait:
		return false
	case a.earned > 0:
		a.earned--
		return true
	}
	return a.refusals.spend()
}
