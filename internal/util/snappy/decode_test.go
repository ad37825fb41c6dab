package snappy

import (
	"bytes"
	"math/rand/v2"
	"testing"

	reference "github.com/golang/snappy"
	"github.com/klauspost/compress/s2"
)

// agree holds Decode against the library that Prometheus uses, and checks that it writes nothing beside dst.
func agree(t *testing.T, block []byte) {
	size, err := s2.DecodedLen(block)
	if err != nil || size > 1<<20 {
		return
	}
	want, err := s2.Decode(nil, block)
	margin := bytes.Repeat([]byte{'#'}, 2*maxCopy)
	buffer := bytes.Join([][]byte{margin, margin}, make([]byte, size))
	dst := buffer[len(margin):][:size]
	if ok := Decode(dst, block); ok != (err == nil) || ok && !bytes.Equal(dst, want) {
		t.Fatalf("valid: %v, where the library says %v, or other bytes, for %.200q", ok, err, block)
	}
	if !bytes.HasPrefix(buffer, margin) || !bytes.HasSuffix(buffer, margin) {
		t.Fatalf("it wrote beside its buffer, for %.200q", block)
	}
}

// blocks compresses text with repeats of every length and distance, in several ways.
func blocks(random *rand.Rand, size int) [][]byte {
	text := []byte{0}
	for len(text) < size {
		from, isRepeat := len(text)-1-random.IntN(min(len(text), 1<<random.IntN(18))), random.IntN(3) > 0
		for i := range 1 + random.IntN(1<<random.IntN(10)) {
			if text = append(text, text[from+i]); !isRepeat {
				text[len(text)-1] = byte(random.Uint32())
			}
		}
	}
	return [][]byte{reference.Encode(nil, text), s2.EncodeSnappy(nil, text), s2.EncodeSnappyBest(nil, text[:min(len(text), 4000)]), s2.Encode(nil, text)}
}

func TestAgreesWithTheLibraryOnSoundAndDamagedBlocks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	agree(t, []byte{0})
	for n := range 150 {
		for _, block := range blocks(random, 1<<(n%19)) {
			agree(t, block)
			for range 10 {
				damaged := bytes.Clone(block)
				damaged[random.IntN(len(block))] = byte(random.Uint32())
				agree(t, damaged)
				agree(t, block[:random.IntN(len(block))])
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, block := range blocks(rand.New(rand.NewPCG(3, 4)), 1500) {
		f.Add(block)
	}
	f.Fuzz(agree)
}
