package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Notes say who answers for a rule or override, why it is there, and until when.
type Notes struct {
	Owner, Description string
	// Expires is when the entry stops applying, or zero for never.
	Expires time.Time
}

func (n Notes) expired(now time.Time) bool { return !n.Expires.IsZero() && !now.Before(n.Expires) }

// expiry is an entry that has an end.
type expiry struct {
	Notes
	at   position
	what string
}

func withNoteKeys(keys ...string) []string { return append(keys, "owner", "description", "expires") }

// maxNoteBytes keeps reports and alerts small.
const maxNoteBytes = 4096

// notes reads those of an entry, which a warning calls what.
func (r *reader) notes(fields map[string]field, what string) Notes {
	r.entries++
	note := func(f field) string {
		text := r.textOrNull(f)
		if len(text) > maxNoteBytes {
			r.fail(f, "%s must have at most %d bytes", f.key, maxNoteBytes)
		}
		return strings.TrimSpace(text)
	}
	n := Notes{Owner: note(fields["owner"]), Description: note(fields["description"])}
	if f := fields["expires"]; f.present() {
		n.Expires = r.expiryTime(f)
		r.rules.expiries = append(r.rules.expiries, expiry{Notes: n, at: r.at(f), what: what})
	}
	return n
}

// expiryTime reads a time, or a date, which lasts to its end in UTC.
func (r *reader) expiryTime(f field) time.Time {
	text := r.text(f)
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.AddDate(0, 0, 1)
	}
	// RFC 3339 allows small letters, and a space for the T.
	t, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil || t.IsZero() {
		r.fail(f, "%s must be a date such as 2030-12-31, or a time such as 2030-12-31T18:00:00Z, not %q", f.key, text)
	}
	return t.UTC()
}

// At returns the rules without the entries that have expired by now.
func (r *Rules) At(now time.Time) *Rules {
	if next := r.NextExpiry(); next.IsZero() || now.Before(next) {
		return r
	}
	out := r.copyWithout(func(rule *Rule) bool { return rule.expired(now) })
	for _, rule := range out.rules {
		rule.overrides = unexpired(rule.overrides, now)
	}
	out.merges, out.expiries = unexpired(r.merges, now), unexpired(r.expiries, now)
	if r.autopilot != nil && r.autopilot.expired(now) {
		out.autopilot = nil
	}
	out.finish()
	return out
}

func unexpired[E interface{ expired(time.Time) bool }](entries []E, now time.Time) []E {
	return slices.DeleteFunc(slices.Clone(entries), func(e E) bool { return e.expired(now) })
}

// NextExpiry returns when [Rules.At] first gives other rules, or zero for never.
func (r *Rules) NextExpiry() time.Time {
	if len(r.expiries) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(r.expiries, func(a, b expiry) int { return a.Expires.Compare(b.Expires) }).Expires
}

// Notes returns those of a budget: the rule's own, or where it has them, those
// of the override that sets the maximum.
func (p *Planner) Notes(rule string, by []string) Notes {
	limit := p.named(rule)
	if limit == nil {
		return Notes{}
	}
	n := limit.Notes
	if len(by) != len(limit.By) {
		return n
	}
	if o := firstFitting(p.index.overrides[limit], limit.By, by); o != nil {
		n.Owner, n.Description = cmp.Or(o.Owner, n.Owner), cmp.Or(o.Description, n.Description)
		if !o.Expires.IsZero() && !n.expired(o.Expires) {
			n.Expires = o.Expires
		}
	}
	return n
}
