package alerts

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
)

const queryAlert = "CardguardRuleBreaksQuery"

// conflictsOf gives an alert for each rule, since one rule can break hundreds of panels.
func (n *Notifier) conflictsOf(tenant string) (found []candidate) {
	if n.conflicts == nil {
		return nil
	}
	byRule := map[string][]report.QueryConflict{}
	for _, c := range n.conflicts(tenant) {
		byRule[c.Rule] = append(byRule[c.Rule], c)
	}
	for rule, conflicts := range byRule {
		summary := fmt.Sprintf("The rule %q breaks %s: it %s.", rule, conflicts[0].Name, conflicts[0].Reason)
		if len(conflicts) > 1 {
			summary += fmt.Sprintf(" It breaks %d queries in all.", len(conflicts))
		}
		var names []string
		for _, c := range conflicts {
			names = append(names, c.Name)
		}
		a := n.newAlert(queryAlert, tenant, summary, "savings", url.Values{})
		set(a.Labels, "rule", rule, maxLabelBytes)
		set(a.Annotations, "queries", strings.Join(names, "; "), maxTextBytes)
		set(a.Annotations, "expr", conflicts[0].Expr, maxTextBytes)
		found = append(found, candidate{alert: a, weight: float64(len(conflicts))})
	}
	return found
}
