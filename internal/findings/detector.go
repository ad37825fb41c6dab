// Package findings notices explosions in a tenant's counts, names their cause,
// and writes the rule that stops them.
package findings

import (
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/report"
)

// Detector watches one tenant. It is safe for concurrent use.
type Detector struct{ window time.Duration }

// NewDetector returns a detector that has seen nothing.
func NewDetector(window time.Duration) *Detector { return &Detector{window: window} }

// Step looks at the tracker. Call it at every tick, after Advance.
func (d *Detector) Step(*cardinality.Tracker, uint64, time.Time) {}

// Findings returns the open findings, largest first.
func (d *Detector) Findings() []report.Finding { return nil }

// LearningUntil returns when findings can first open, or zero once they can.
func (d *Detector) LearningUntil() time.Time { return time.Time{} }

// ForgetValues drops every label value from the findings.
func (d *Detector) ForgetValues() {}

// MarshalBinary serialises the detector.
func (d *Detector) MarshalBinary() ([]byte, error) { return nil, nil }

// UnmarshalBinary restores a serialised detector.
func (d *Detector) UnmarshalBinary([]byte) error { return nil }
