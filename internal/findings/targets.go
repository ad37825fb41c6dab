package findings

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
)

// targetLabel matches the names that collectors and exporters give to instance and pod.
var targetLabel = regexp.MustCompile(`^(exported_|kubernetes_|k8s_|service_)?(instance|pod)(_id|_name|_uid|_ip)?$`)

// tellsTargetsApart is true for instance, and for a label that has about as many values on up. One that names pods
// may be about other targets, as in kube-state-metrics, but holds an id if it is new to the metric and up lacks it.
func (d *diagnosis) tellsTargetsApart(s *suspect) bool {
	up := d.at.up().Labels
	if s.Name == "instance" || slices.ContainsFunc(up, func(l cardinality.SampledLabel) bool { return l.Name == s.Name && 2*l.Values >= s.Values }) {
		return true
	}
	namesPods := targetLabel.MatchString(s.Name) && (strings.Contains(s.Name, "pod") || s.Name == "service_instance_id")
	isOnUp := slices.ContainsFunc(up, func(l cardinality.SampledLabel) bool { return l.Name == s.Name })
	// The first few ids may have come in the scrape before the run.
	wasThere := s.Values > births(s.Gains).sum(0, d.trend.onset()+scrapeGap)
	return namesPods && (len(up) == 0 || isOnUp || wasThere || !slices.Contains(s.Codes, 0))
}

// isFleetGrowth is true if the new series are those of new targets, which last and bring the usual series.
func (d *diagnosis) isFleetGrowth() bool {
	var isNew []bool
	i := slices.IndexFunc(d.suspects, func(s *suspect) bool {
		if !d.tellsTargetsApart(s) {
			return false
		}
		if isNew = s.isNew; s.share >= 0.7 || len(d.culprits) > 0 {
			return s.share >= 0.7
		}
		// A target that takes a while to show its series may have sent the first of them before the run.
		// It is new if most came since, and there is an older one to compare it with.
		balance := make([]int, len(s.Terms))
		for i, code := range s.Codes {
			if weight := d.sample.Series[i].Weight; d.isYoung(i) {
				balance[code] += weight
			} else {
				balance[code] -= weight
			}
		}
		isNew = make([]bool, len(balance))
		for code := 1; code < len(balance); code++ {
			isNew[code] = balance[code] > 0
		}
		return slices.Contains(isNew[1:], false) && d.share(func(i int) bool { return isNew[s.Codes[i]] }) >= 0.7
	})
	if i < 0 {
		return false
	}
	target := d.suspects[i]
	// New values are usual for targets that are still filling up. Otherwise an old target must be like them to excuse them.
	job, isComparable := d.keyOf([]string{jobLabel}), map[uint32]bool{}
	areFilling, keepComing := !d.gainsLate(target), target.keepsGaining() || len(d.culprits) == 0
	for i, code := range target.Codes {
		isComparable[job(i)] = isComparable[job(i)] || areFilling && keepComing || isNew[code] && (areFilling || keepComing)
	}
	var young, old, comparable int
	youngTargets, oldTargets := map[uint16]bool{}, map[uint16]bool{}
	for i, s := range d.sample.Series {
		if code := target.Codes[i]; isNew[code] {
			young, youngTargets[code] = young+s.Weight, true
		} else if !d.isYoung(i) {
			if old += s.Weight; isComparable[job(i)] {
				comparable, oldTargets[code] = comparable+s.Weight, true
			}
		}
	}
	// Other labels may go with the targets, or have values of their own on each.
	isUsual := ratio(young, len(youngTargets)) <= 2*ratio(comparable, len(oldTargets)) || d.goesWith(target)
	// After a deploy the new targets may still fill up with known values, while the old ones end and expire.
	if len(d.culprits) == 0 && len(d.sample.Labels) < cardinality.MaxLabels {
		return (isUsual || old == 0) && d.share(d.hasEnded) < 0.5
	}
	ended, settled := d.endings(d.selects())
	return isUsual && 2*ended <= max(settled-old, 0)
}

// gainsLate is true if targets go on gaining values of the culprits long after their first scrape.
func (d *diagnosis) gainsLate(target *suspect) bool {
	targets := d.historyOf(target.SampledLabel, d.selects())
	return len(d.culprits) > 0 && d.share(func(i int) bool { return targets[target.Codes[i]].age-d.sample.Series[i].Age >= slice }) >= 1.0/3
}

// goesWith is true if there are culprits, and none gains many more values than there are new targets.
func (d *diagnosis) goesWith(target *suspect) bool {
	return len(d.culprits) > 0 && !slices.ContainsFunc(d.culprits, func(s *suspect) bool { return s.gained > 2*target.gained })
}

// endings counts, among some series, those that have ended, and those that are old enough for that to show.
func (d *diagnosis) endings(among []bool) (ended, settled int) {
	for i, s := range d.sample.Series {
		if among[i] && s.Age > d.at.silenceLag() {
			if settled += s.Weight; d.hasEnded(i) {
				ended += s.Weight
			}
		}
	}
	return ended, settled
}

// beingReplaced estimates the old series whose end doesn't show yet, since their targets gave way only just now.
func (d *diagnosis) beingReplaced() int {
	i := slices.IndexFunc(d.suspects, d.tellsTargetsApart)
	if i < 0 {
		return 0
	}
	target := d.suspects[i]
	lately := births(target.Gains).sum(0, min(d.at.silenceLag(), d.trend.onset()))
	return int(float64(d.trend.older) * min(ratio(lately, target.Values-target.gained), 1))
}

// silenceLag is the age from which a series can be known to have ended. Silence is
// known by the slice, and only once every target has had its turn.
func (at moment) silenceLag() int {
	if lag := int(at.tick % slice); lag > scrapeGap {
		return lag
	}
	return int(at.tick%slice) + slice
}

func (d *diagnosis) hasEnded(i int) bool { return d.sample.Series[i].Silent > d.at.silenceLag()/slice }

// isReplacement is true for what a rolling deploy looks like, even one that adds
// some replicas: old series end as new ones come, which last and are not many more.
func (d *diagnosis) isReplacement() bool {
	young, oldEnded := 0, d.trend.before
	for i, s := range d.sample.Series {
		if d.isYoung(i) {
			young += s.Weight
		} else if !d.hasEnded(i) {
			oldEnded -= s.Weight
		}
	}
	if target := d.culprits[0]; d.tellsTargetsApart(target) && (d.trend.isFewDeploys() || d.targetsCameInDeploys(target)) {
		return true
	}
	// The wait for more growth counts from when every target has been replaced, since one deploy is still going on before that.
	if d.tellsTargetsApart(d.culprits[0]) && d.trend.onset() < window && ratio(d.trend.earlier(), d.trend.before) < 1.95 {
		return true
	}
	if slices.ContainsFunc(d.culprits, d.showsReleases) {
		return true
	}
	if d.share(d.hasEnded) >= 0.02 {
		return false
	}
	most := 1.5
	if oldEnded >= d.trend.before {
		most = 1.4 // a deploy would be over by now
	}
	return d.trend.isLevel || ratio(young-d.trend.births.step(), d.trend.before) < most &&
		3*oldEnded > d.trend.births.sum(d.at.silenceLag()+scrapeGap, d.trend.onset())-d.trend.births.step()
}

// targetsCameInDeploys goes by when the targets came. Their series may take long to follow, since a
// client library exports one only after its first use, and that fills the pauses between deploys.
func (d *diagnosis) targetsCameInDeploys(target *suspect) bool {
	span := min(d.trend.onset(), len(target.Gains)-1)
	t, each := trend{before: d.trend.before}, ratio(d.trend.births.sum(0, span), target.gained)
	// The run may be so long that its past is gone. Then the series that have been replaced tell the size of a deploy.
	if ended, _ := d.endings(d.selects()); d.trend.onset() >= window {
		t.before = max(t.before, min(ended, d.trend.now-ended))
	}
	for _, gained := range target.Gains[:span+1] {
		t.births = append(t.births, int(math.Ceil(float64(gained)*each)))
	}
	ages := t.births.ages()
	if len(ages) == 0 || t.isFewDeploys() {
		return true
	}
	isOver := ages[0] > max(2*usualPause(ages), scrapeGap)+1
	isOne := len(splitAtPauses(ages, scrapeGap)) == 1
	return isOne && (isOver || span-slices.Max(ages) > longestGap && ratio(t.births.sum(0, span), t.before) < 1.5)
}

// ages returns those at which there are any, youngest first.
func (b births) ages() (ages []int) {
	for age, n := range b {
		if n > 0 {
			ages = append(ages, age)
		}
	}
	return ages
}

// isFewDeploys is true for two or three rollouts with a pause after each, as with a deploy and its rollback,
// and for any number with long pauses. A crash loop replaces its targets without a pause, sooner or more often.
func (t *trend) isFewDeploys() bool {
	ages := t.births.ages()
	if usualPause(ages) > longestGap {
		return true
	}
	rollouts := splitAtPauses(ages, min(usualPause(ages)+1, scrapeGap))
	for i, r := range rollouts {
		first := r[len(r)-1]
		if ratio(t.births.sum(r[0], first), t.before) >= 1.5 || i > 0 && first-slices.Max(rollouts[i-1]) < slice {
			return false
		}
	}
	return len(rollouts) == 2 || len(rollouts) == 3
}

// step returns the series by which the busiest scrape interval stands out.
func (b births) step() (most int) {
	for age := range b {
		most = max(most, b.sum(age, age+scrapeGap-1))
	}
	return max(most-2*scrapeGap*b.sum(0, len(b))/len(b), 0)
}

// withoutDeploys leaves out the metrics of one cause whose series are being
// replaced, and the new metrics that come with the replacements.
func withoutDeploys(group []*diagnosis) []*diagnosis {
	replaced := 0
	others := slices.DeleteFunc(slices.Clone(group), func(d *diagnosis) bool {
		if d.trend.leaks() || len(d.culprits) == 0 || !d.isReplacement() {
			return false
		}
		replaced = max(replaced, d.culprits[0].gained)
		return true
	})
	return slices.DeleteFunc(others, func(d *diagnosis) bool {
		return replaced > 0 && d.trend.isFresh && ratio(d.culprits[0].gained, replaced) < 1.2
	})
}
