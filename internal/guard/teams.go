package guard

import "github.com/cardguard/cardguard/internal/report"

// Teams implements report.Source. Admission doesn't count by team yet.
func (g *Guard) Teams(report.Query) []report.Team { return nil }
