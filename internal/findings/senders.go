package findings

import (
	"maps"
	"regexp"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// senderLabel matches the usual names of labels that say which host or cluster sent a series.
var senderLabel = regexp.MustCompile(`(?i)(^|[_.])(host|node|server|machine|cluster|site|region|zone|dc|datacenter|prometheus)(_?name|_id)?$`)

// withoutNewSenders leaves out the metrics that grow by hosts or clusters which have no up.
// Each of those brings a good number of series, in one metric or in several, where an id brings a few.
func withoutNewSenders(all []*diagnosis) []*diagnosis {
	brought, labelsOf := map[string]float64{}, map[*diagnosis][]string{}
	for _, d := range all {
		for _, s := range d.suspects {
			if each := d.seriesPerSender(s); each > 0 {
				brought[s.Name], labelsOf[d] = brought[s.Name]+each, append(labelsOf[d], s.Name)
			}
		}
	}
	return slices.DeleteFunc(all, func(d *diagnosis) bool {
		return slices.ContainsFunc(labelsOf[d], func(name string) bool {
			if senderLabel.MatchString(name) && !d.hasTargets() {
				return brought[name] >= 2
			}
			return brought[name] >= 8
		})
	})
}

func (d *diagnosis) hasTargets() bool { return d.label("instance") != nil || d.label("pod") != nil }

// seriesPerSender returns the series, a histogram's as one, that each new value of a label
// brings. It returns 0 unless those values come and last like senders, with the usual series.
func (d *diagnosis) seriesPerSender(s *suspect) float64 {
	const maxPerTick = 10
	if s.share < 0.9 || !s.keepsGaining() || s.gained > maxPerTick*min(d.trend.onset(), len(s.Gains)) || series.IsBoundLabel(s.Name) {
		return 0
	}
	var young, old int
	newValues, oldValues := map[uint16]bool{}, map[uint16]string{}
	for i, code := range s.Codes {
		if weight := d.sample.Series[i].Weight; s.isNew[code] {
			young, newValues[code] = young+weight, true
		} else if code != 0 {
			old, oldValues[code] = old+weight, s.Texts[code]
		}
	}
	each, usual := ratio(young, len(newValues)), ratio(old, len(oldValues))
	isUsual := each <= 2*usual && usual <= 2*each
	if senderLabel.MatchString(s.Name) || targetLabel.MatchString(s.Name) {
		// They may be larger than the old ones, or the first of all.
		isUsual = isUsual || usual <= each && d.goesWith(s) && (old > 0 || !slices.Contains(s.Codes, 0))
	} else {
		// Within a target, or with values of a new form, it is the source that makes them up.
		form := formsOf(slices.Collect(maps.Values(oldValues)))
		isUsual = isUsual && !d.hasTargets() && form != nil &&
			d.share(func(i int) bool { return s.Texts[s.Codes[i]] == "" || form.fits(s.Texts[s.Codes[i]]) }) >= 0.9
	}
	if ended, settled := d.endings(d.selects()); !isUsual || 2*ended > max(settled-old, 0) {
		return 0
	}
	for _, l := range d.sample.Labels {
		if series.IsBoundLabel(l.Name) {
			each /= float64(max(l.Values, 1))
		}
	}
	return each
}
