package findings

import "strings"

// beyondRollouts is more new targets, for each old one, than a deploy, its rollback and a fix bring.
const beyondRollouts = 3.5

// showsReleases is true if the names of the new pods tell of a few rollouts. Their timing can't, if
// there is no pause between them. But a rollout changes the release, and a crash loop stays within one.
func (d *diagnosis) showsReleases(s *suspect) bool {
	if !strings.Contains(s.Name, "pod") || !d.tellsTargetsApart(s) {
		return false
	}
	type release struct {
		young              int
		isOld, gainedFirst bool
	}
	names, releases := releasesOf(s.Texts), map[string]release{}
	var all, named int
	for i, code := range s.Codes {
		r, row := releases[names[code]], d.sample.Series[i]
		if !s.isNew[code] {
			r.isOld = true
		} else if all += row.Weight; s.Texts[code] != "" {
			r.young, named = r.young+row.Weight, named+row.Weight
			r.gainedFirst = r.gainedFirst || row.Age*5 >= d.trend.onset()*4
		}
		releases[names[code]] = r
	}
	// A release that was running, and has gained pods from the beginning, is not being rolled out.
	var largest, rolledOut int
	for name, r := range releases {
		if largest = max(largest, r.young); name != "" && (!r.isOld || !r.gainedFirst) {
			rolledOut += r.young
		}
	}
	rollouts := ratio(all, d.trend.before)
	// A release is rolled out again only after another, so it leads the rest by one rollout at most.
	lead := rollouts * ratio(largest-(named-largest), named)
	return ratio(rolledOut, named) >= 0.3 && lead < 1.4 && rollouts < beyondRollouts
}

// releasesOf returns, for each pod, the longest part of its name up to a dash that it shares
// with another: "api-7d9f8b6c5" for "api-7d9f8b6c5-x2k4q". It is "" if there is none.
func releasesOf(pods []string) []string {
	shorten := func(name string) string { return name[:max(strings.LastIndexByte(name, '-'), 0)] }
	sharing := map[string]int{}
	for _, pod := range pods {
		for prefix := shorten(pod); prefix != ""; prefix = shorten(prefix) {
			sharing[prefix]++
		}
	}
	releases := make([]string, len(pods))
	for i, pod := range pods {
		for releases[i] = shorten(pod); sharing[releases[i]] == 1; {
			releases[i] = shorten(releases[i])
		}
	}
	return releases
}
