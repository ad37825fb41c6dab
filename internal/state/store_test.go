package state

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestReplaysSnapshotThenJournals(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	seed := s.Seed()
	s.Append(record("a"), record(""))
	s = d.restart(s, false, "a", "")
	s.Append(record("b"))
	s = d.restart(s, false, "a", "", "b")
	must(t, s.Snapshot(false, func(emit func(Record)) {
		s.Append(record("meanwhile"))
		emit(record("all"))
	}))
	s.Append(record("c"))
	s = d.restart(s, false, "all", "meanwhile", "c")

	if s.Seed() != seed || seed == newDisk(t).open().Seed() {
		t.Errorf("the seed is %d after %d; want it kept, and unlike another folder's", s.Seed(), seed)
	}
	want := []string{"journal-00000003", "lock", "seed", "seed.copy", "snapshot-00000003"}
	if got := slices.Sorted(maps.Keys(d.files())); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
	for _, name := range append(want, ".") {
		info, err := os.Stat(filepath.Join(d.dir, name))
		must(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v, want it private", name, info.Mode())
		}
	}
}

func TestCleanOnlyRightAfterACleanSnapshot(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	must(t, s.Snapshot(true, emitting("a")))
	must(t, s.Close())
	s = d.open() // a start that fails before its replay changes nothing
	s = d.restart(s, true, "a")
	s = d.restart(s, false, "a")

	must(t, s.Snapshot(true, emitting("a")))
	s.Append(record("after"))
	s = d.restart(s, false, "a", "after")

	must(t, s.Snapshot(true, func(func(Record)) { s.Append(record("during")) }))
	s = d.restart(s, false, "during")

	must(t, s.Snapshot(true, emitting("a")))
	d.room = 0
	s.Append(record("lost"))
	s = d.restart(s, false, "a")

	d.room = -1
	must(t, s.Snapshot(true, emitting("a")))
	d.room = 0
	s = d.restart(s, true, "a")
	d.restart(s, false, "a")
}

func TestTwoGuardsCannotShareAFolder(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	if _, err := Open(d.dir, nil); err == nil || !strings.Contains(err.Error(), "another cardguard") || !strings.Contains(err.Error(), d.dir) {
		t.Fatalf("got %v, want an error that names the other guard and the folder", err)
	}
	must(t, s.Close())
	s.Append(record("too late"))
	if err := s.Snapshot(true, emitting("too late")); !errors.Is(err, errClosed) {
		t.Errorf("a snapshot after Close returned %v", err)
	}
	d.restart(s, false)
}

func TestAdoptSeed(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	must(t, s.Snapshot(true, emitting("alone")))
	must(t, s.AdoptSeed(s.Seed()))
	must(t, s.Close())
	if s = d.open(); !s.Clean() {
		t.Fatal("adopting the same seed lost the state")
	}
	must(t, s.AdoptSeed(7))
	if s = d.restart(s, false); s.Seed() != 7 {
		t.Errorf("seed %d, want 7", s.Seed())
	}

	d.room = 0
	must(t, s.AdoptSeed(8))
	d.room = -1
	s.Append(record("clustered"))
	if s = d.restart(s, false, "clustered"); s.Seed() != 8 {
		t.Errorf("seed %d, want that of the records, 8", s.Seed())
	}
}

func TestFullDiskHeals(t *testing.T) {
	d := newDisk(t)
	d.room = 0
	s := d.open()
	seed := s.Seed()
	d.room = -1
	s.Append(record("a"))
	d.room = 30
	s.Append(record("half of this fits, and must not hide what follows"))
	for range 10 {
		if s.Snapshot(false, emitting("a")) == nil {
			t.Fatal("a snapshot succeeded on a full disk")
		}
	}
	d.room = -1
	s.Append(record("b"))
	if !s.Failing() || !s.WantsSnapshot() {
		t.Error("the store doesn't say that it lost a write")
	}
	crashed := newDisk(t)
	crashed.reset(d.files())
	if _, got, _ := crashed.start(); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("a crash now would leave %q", got)
	}

	must(t, s.Snapshot(false, func(func(Record)) {
		d.room = 0
		s.Append(record("lost meanwhile"))
		d.room = -1
	}))
	if !s.Failing() {
		t.Error("a snapshot healed a write that was lost after it began")
	}
	must(t, s.Snapshot(false, emitting("all")))
	if s.Failing() || s.WantsSnapshot() {
		t.Error("a snapshot didn't heal the store")
	}
	if n := strings.Count(d.log.String(), "level=ERROR"); n != 1 {
		t.Errorf("logged %d errors for one spell of trouble:\n%s", n, &d.log)
	}
	if s = d.restart(s, false, "all"); s.Seed() != seed {
		t.Error("the seed changed")
	}
}

func TestLargeStateStreams(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	chunk := Record{Data: make([]byte, 64<<10)}
	const chunks = smallJournal/(64<<10) + 1
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	for range chunks {
		s.Append(chunk)
	}
	must(t, s.Close())
	s = d.open()
	replayed := 0
	err := s.Replay(func(Record) error { replayed++; return nil })
	must(t, err)
	if replayed != chunks || !s.WantsSnapshot() {
		t.Errorf("replayed %d of %d records; WantsSnapshot = %v", replayed, chunks, s.WantsSnapshot())
	}
	must(t, s.Snapshot(false, func(emit func(Record)) {
		for range chunks {
			emit(chunk)
		}
	}))
	if s.WantsSnapshot() {
		t.Error("wants a snapshot right after one")
	}

	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > smallJournal/8 {
		t.Errorf("allocated %d bytes to move %d three times", allocated, smallJournal)
	}
}

func TestAppendsRaceWithSnapshots(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	var mu sync.Mutex
	var all []string
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			for i := range 300 {
				text := strconv.Itoa(w*1000 + i)
				mu.Lock()
				all = append(all, text)
				mu.Unlock()
				s.Append(record(text))
				runtime.Gosched()
			}
		})
	}
	for range 5 {
		must(t, s.Snapshot(false, func(emit func(Record)) {
			mu.Lock()
			texts := slices.Clone(all)
			mu.Unlock()
			emitting(texts...)(emit)
		}))
	}
	writers.Wait()
	must(t, s.Close())
	_, got, _ := d.start()
	slices.Sort(got)
	slices.Sort(all)
	if got = slices.Compact(got); !slices.Equal(got, all) {
		t.Errorf("replayed %d distinct records of %d", len(got), len(all))
	}
}

func TestAgainstAModel(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		d := newDisk(t)
		s := d.open()
		var saved []string
		clean := false
		for step := range 60 {
			text := strconv.Itoa(step)
			full := random.IntN(4) == 0
			if d.room = -1; full {
				d.room = random.IntN(frameSize)
			}
			switch random.IntN(4) {
			case 0:
				s, clean = d.restart(s, clean, saved...), false
			case 1:
				clean = random.IntN(2) == 0
				if err := s.Snapshot(clean, emitting(text)); (err != nil) != full {
					t.Fatalf("seed %d: snapshot returned %v with full = %v", seed, err, full)
				}
				if clean = clean && !full; !full {
					saved = []string{text}
				}
			default:
				s.Append(record(text))
				if clean = false; !full {
					saved = append(saved, text)
				}
			}
		}
	}
}
