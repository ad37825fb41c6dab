package shapes

import (
	"iter"
	"math"
	"math/rand/v2"
)

type emitSeries func(name string, labels ...string)

// scene is one scrape of a shape.
type scene struct {
	random            *rand.Rand
	scrape, perWindow int
	// age is the windows since the shape began, after two steady ones.
	age float64
	// mended is true once the sources have been fixed, and held while the sender keeps its samples back.
	mended, held bool
	// outside emits series that a suggested rule must leave alone, and inside the others.
	inside, outside emitSeries
}

func (s *scene) growth() float64 {
	if s.mended {
		return 0
	}
	return max(s.age, 0)
}

// steps counts the periods that have begun.
func (s *scene) steps(period float64) int { return int(math.Ceil(s.growth() / period)) }

// between yields the numbers by which a total has risen since the last scrape.
func (s *scene) between(total func(age float64) float64) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := int(total(max(s.growth()-1/float64(s.perWindow), 0))); i < int(total(s.growth())) && yield(i); {
			i++
		}
	}
}

// fresh yields ids that each come once, and kept counts ids that stay.
func (s *scene) fresh(perWindow float64) iter.Seq[int] {
	return s.between(func(age float64) float64 { return age * perWindow })
}

func (s *scene) kept(perWindow float64) int { return int(s.growth() * perWindow) }
