package admission

import (
	"github.com/cardguard/cardguard/series"
)

// MaxReplicas is how many values of the replica labels a tenant may use in a window.
const MaxReplicas = 128

// capReplicas makes a replica label an ordinary part of a series' identity once
// there are too many values of it. Otherwise it would be a way around every limit.
func (l *Ledger) capReplicas(entries []series.Entry) {
	var last uint64
	isReplica := true
	for i := range entries {
		e := &entries[i]
		if e.Replica == 0 {
			continue
		}
		if e.Replica != last {
			last, isReplica = e.Replica, l.admitReplica(e.Replica)
		}
		if !isReplica {
			e.ID += series.ID(e.Replica)
		}
	}
}

func (l *Ledger) admitReplica(replica uint64) bool {
	l.mu.RLock()
	e := l.replicas.get(replica)
	current, full := e != 0 && e.age(l.slice) == 0, l.replicas.ids.Len() >= MaxReplicas
	l.mu.RUnlock()
	if current || e == 0 && full {
		return current
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setLocked(&l.replicas, replica, 1)
	l.flushJournalLocked()
	return true
}
