package state

// Kind says what a record holds. Its numbers, and the contents of each, are part of [FormatVersion].
type Kind uint8

// The kinds of record. A new one goes at the end, and gets its traits below.
const (
	Rewrites Kind = iota + 1 // the digest of the rewrites under which label values were kept
	TenantGone
	Admission
	Merge
	Types
	Findings
	Autopilot
	MergeTotals
	Sketches
	RuleTotals
	History
	ClockLead
	UnsentSamples
	EndedSources
	LeftOut // the teams' dropped and refused series
	FirstScrapes
)

// Trait says how long a kind of record holds, or where it goes in a cluster.
type Trait uint8

const (
	// OutlivesCrash records are in every snapshot, and may be journalled. The others
	// are saved by a clean stop, and read only by the start that follows it.
	OutlivesCrash Trait = 1 << iota
	// Replicated records reach every guard, in order, through the tenant's log.
	Replicated
	// HandedOver records are left in Valkey for the tenant's next owner.
	HandedOver
	// OwnerPublishes records go from the owner to the other guards at every tick.
	OwnerPublishes
	// EachPublishes records go from every guard to the others, which add them to their own.
	EachPublishes
	// OfAggregator records are saved and loaded together, by the guard that merges.
	OfAggregator
)

var traits = [256]Trait{
	Rewrites:      OutlivesCrash,
	TenantGone:    OutlivesCrash,
	Admission:     OutlivesCrash | Replicated,
	Merge:         OutlivesCrash | HandedOver | OfAggregator,
	Types:         OutlivesCrash | HandedOver | Replicated,
	Findings:      OutlivesCrash | HandedOver | OwnerPublishes,
	Autopilot:     OutlivesCrash | HandedOver | OwnerPublishes,
	MergeTotals:   HandedOver | OfAggregator,
	ClockLead:     OutlivesCrash | EachPublishes,
	UnsentSamples: HandedOver | OfAggregator,
	EndedSources:  Replicated,
	FirstScrapes:  Replicated,
	Sketches:      EachPublishes,
	LeftOut:       EachPublishes,
	RuleTotals:    0,
	History:       0,
}

// Is reports whether records of this kind have the trait.
func (k Kind) Is(t Trait) bool { return traits[k]&t != 0 }

// Emit takes one of a tenant's records, and doesn't keep data.
type Emit func(kind Kind, data []byte)

// As returns a function that emits records of one kind.
func (emit Emit) As(kind Kind) func([]byte) { return func(data []byte) { emit(kind, data) } }
