package recommend

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/series"
)

// maxFileBytes leaves room for the header within the 4 MiB that a rules file may have.
const maxFileBytes = 4<<20 - 4<<10

// namedReaders is how many queries a rule's comment names.
const namedReaders = 3

// rulesFile writes proposals as YAML that is laid out for review.
type rulesFile struct {
	dryRun bool
	tenant Tenant

	rewrites strings.Builder
	merges   []string
	bytes    int
}

func header(r report.Recommendations, hasOtherRewrites bool) string {
	text := fmt.Sprintf("# Written by cardguard recommend. These rules save %d of %d series,\n"+
		"# and change the answer of no query that it was given (%d in all).\n", r.SeriesSaved, r.Series, r.Queries)
	if hasOtherRewrites {
		text += "# Load this file after your other rewrites: it is about series as those leave them.\n"
	}
	return text
}

// add reports whether there was room for the rule.
func (f *rulesFile) add(p *proposal) bool {
	var b strings.Builder
	fmt.Fprintf(&b, "  # Saves %d of %d series. %s\n", p.saving(), int(math.Round(p.series)), comment(p.reason()))
	for i, reader := range p.readers {
		if i == namedReaders {
			fmt.Fprintf(&b, "  #   and %d more\n", len(p.readers)-i)
			break
		}
		fmt.Fprintf(&b, "  #   %s\n", comment(reader))
	}
	fmt.Fprintf(&b, "  - name: %s\n    match: %s\n", scalar(p.name), scalar(p.selector(p.match)))
	if len(p.except) > 0 {
		b.WriteString("    except:\n")
	}
	for _, except := range p.except {
		fmt.Fprintf(&b, "      - %s\n", scalar(p.selector(except)))
	}
	if f.tenant.Scoped {
		fmt.Fprintf(&b, "    tenants: %s\n", list([]string{f.tenant.Name}))
	}
	switch {
	case p.way == usage.Never:
		b.WriteString("    drop: true\n")
	case p.keep.AllBut:
		fmt.Fprintf(&b, "    drop_labels: %s\n", list(p.keep.Names))
	default:
		implied := bounds.Union(usage.LabelsNamed(f.tenant.ReplicaLabels...)).Union(usage.LabelsNamed(series.NameLabel))
		fmt.Fprintf(&b, "    keep_labels: %s\n", list(p.keep.Intersect(implied.Complement()).Names))
	}
	if f.dryRun {
		b.WriteString("    dry_run: true\n")
	}
	var merge string
	if p.statesWay {
		merge = fmt.Sprintf("  - match: %s\n    as: %s\n", scalar(p.selector(nil)), p.way)
	}
	if f.bytes += 1 + b.Len() + len(merge); f.bytes > maxFileBytes {
		return false
	}
	if f.rewrites.Len() > 0 {
		f.rewrites.WriteByte('\n')
	}
	f.rewrites.WriteString(b.String())
	f.merges = append(f.merges, merge)
	return true
}

func (f *rulesFile) body() string {
	if f.rewrites.Len() == 0 {
		return "rewrites: []\n"
	}
	text := "rewrites:\n" + f.rewrites.String()
	slices.Sort(f.merges)
	if merges := strings.Join(slices.Compact(f.merges), ""); merges != "" {
		text += "\n# How the queries combine these metrics.\nmerges:\n" + merges
	}
	return text
}

var (
	plain    = regexp.MustCompile(`^[a-zA-Z_]([\w/.:*@-]*\w)?$`)
	keywords = regexp.MustCompile(`^(?i:null|true|false|yes|no|on|off|y|n)$`)
)

// scalar returns text as YAML that reads back as that text.
func scalar(text string) string {
	switch {
	case plain.MatchString(text) && !keywords.MatchString(text):
		return text
	case strings.ContainsFunc(text, isUnprintable):
		return strconv.Quote(text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func list(items []string) string {
	scalars := make([]string, len(items))
	for i, item := range items {
		scalars[i] = scalar(item)
	}
	return "[" + strings.Join(scalars, ", ") + "]"
}

// comment returns text on one line.
func comment(text string) string { return strings.Join(strings.FieldsFunc(text, isUnprintable), " ") }

func isUnprintable(r rune) bool { return !unicode.IsPrint(r) }
