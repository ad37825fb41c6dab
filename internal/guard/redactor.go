package guard

import "sync"

// redactor keeps the label values that rewrites remove from leaving the guard. Admission
// marks them as a series comes in, so that no part of a tenant keeps them. What is left
// to do is here: when the rewrites change, every part forgets the values that it has,
// and nothing that was gathered under other rewrites gets in or out.
type redactor struct {
	forgetters []func()
	// changing is held throughout a change. Writes don't need it.
	changing sync.Mutex

	mu  sync.RWMutex
	now generation
}

// generation is a span of time during which the rewrites stay the same.
type generation struct{ number, rewrites uint64 }

func (r *redactor) init(rewrites uint64, forgetters ...func()) {
	r.now.rewrites, r.forgetters = rewrites, forgetters
}

func (r *redactor) generation() generation {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.now
}

// setRewrites takes the digest of the rewrites, once admission plans by them.
func (r *redactor) setRewrites(rewrites uint64) {
	if rewrites != r.generation().rewrites {
		r.forgetValues(rewrites)
	}
}

func (r *redactor) forgetValues(rewrites uint64) {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.mu.Lock()
	r.now = generation{r.now.number + 1, rewrites}
	r.mu.Unlock()
	for _, forget := range r.forgetters {
		forget()
	}
}

// keep runs store, which keeps values of a write that began in a generation, unless that has ended.
func (r *redactor) keep(began generation, store func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.now == began {
		store()
	}
}

// load runs store, which takes in values that another guard kept under some rewrites.
// It must leave them out unless they are mayShow.
func (r *redactor) load(rewrites uint64, store func(mayShow bool) error) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	return store(rewrites == r.generation().rewrites)
}

// export is the check at each exit: a report, the disk and Valkey. It runs read, and returns
// the digest of the rewrites under which the values that it read were kept. If those changed
// meanwhile it is not ok, and what was read must be thrown away or soon replaced.
func (r *redactor) export(read func()) (rewrites uint64, ok bool) {
	r.changing.Lock()
	began := r.generation()
	r.changing.Unlock()
	read()
	if r.generation() != began {
		return 0, false
	}
	return began.rewrites, true
}

// redacted returns what build makes of a tenant, with no value that its rewrites remove.
func redacted[T any](t *tenant, build func(view) T) (result T) {
	for ok := false; !ok; {
		_, ok = t.redactor.export(func() { result = build(t.view()) })
	}
	return result
}
