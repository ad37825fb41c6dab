package policy

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// The labels by which Mimir and Cortex know an HA pair, unless told otherwise.
const (
	defaultClusterLabel = "cluster"
	defaultReplicaLabel = "__replica__"
)

// WithReplicaLabels returns the rules for a caller that takes these labels out
// before planning and puts them back afterwards. It fails if a rule names one.
// A relabelling that arrives at such a name through a pattern sets nothing.
func (r *Rules) WithReplicaLabels(names ...string) (*Rules, error) {
	for _, m := range r.mentions {
		if slices.Contains(names, m.label) {
			return nil, m.at.errorf("%q is a replica label (--ha.replica-label), which rules neither see nor change", m.label)
		}
	}
	out := *r
	out.replicaLabels = slices.Clone(names)
	return &out, nil
}

// WithClusterLabel returns the rules for a storage that knows an HA pair by this
// label. The empty name stands for "cluster", on series with __replica__ only.
func (r *Rules) WithClusterLabel(name string) *Rules {
	out := *r
	out.clusterLabel = name
	out.takeDigests()
	return &out
}

// ClusterLabel returns the label that names the HA pair of a series with these
// replica labels, or "" if there is none. No rule changes or removes it, since
// the storage would then keep both replicas.
func (r *Rules) ClusterLabel(replica series.Labels) string {
	switch {
	case len(replica) == 0:
		return ""
	case r.clusterLabel == "" && replica.Get(defaultReplicaLabel) != "":
		return defaultClusterLabel
	}
	return r.clusterLabel
}
