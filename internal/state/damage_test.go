package state

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// filled returns a closed folder with a snapshot and two journals, and the records of each.
func filled(t *testing.T) (d *disk, seed uint64, held map[string][]string) {
	d = newDisk(t)
	s := d.open()
	must(t, s.Snapshot(false, emitting("s1", "s2")))
	s.Append(record("j1"), record("j2"))
	s = d.restart(s, false, "s1", "s2", "j1", "j2")
	s.Append(record("k1"), record("k2"))
	must(t, s.Close())
	return d, s.Seed(), map[string][]string{
		"snapshot-00000001": {"s1", "s2"}, "journal-00000001": {"j1", "j2"}, "journal-00000002": {"k1", "k2"},
	}
}

// survivors returns the records that are left when one file is good only up to an offset.
func survivors(held map[string][]string, name string, offset int) []string {
	held = maps.Clone(held)
	whole := max(offset-headerSize, 0) / len(appendRecord(nil, record("xx")))
	held[name] = held[name][:min(whole, len(held[name]))]
	return slices.Concat(held["snapshot-00000001"], held["journal-00000001"], held["journal-00000002"])
}

func TestAnyCorruptByteCostsOnlyTheRestOfItsFile(t *testing.T) {
	d, seed, held := filled(t)
	files := d.files()
	for name, content := range files {
		for offset := range content {
			corrupt := bytes.Clone(content)
			corrupt[offset] ^= 0x40
			d.reset(files)
			d.write(name, corrupt)

			s, got, _ := d.start()
			if want := survivors(held, name, offset); !slices.Equal(got, want) || s.Seed() != seed {
				t.Fatalf("%s at %d: replayed %q with seed %d, want %q with %d", name, offset, got, s.Seed(), want, seed)
			}
			if !bytes.Equal(d.files()[name+corruptSuffix], corrupt) || !strings.Contains(d.log.String(), name+corruptSuffix) || !s.WantsSnapshot() {
				t.Fatalf("%s at %d: not set aside, logged and due for repair:\n%s", name, offset, &d.log)
			}
			must(t, s.Close())
		}
	}
}

func TestTornJournalKeepsItsGoodPart(t *testing.T) {
	d, _, held := filled(t)
	files := d.files()
	const name = "journal-00000002"
	check := func(content []byte, want []string) {
		d.reset(files)
		d.write(name, content)
		s, _, _ := d.start()
		s.Append(record("next"))
		must(t, d.restart(s, false, append(want, "next")...).Close())
		if strings.Contains(d.log.String(), "level=ERROR") {
			t.Fatalf("%d bytes: taken for corruption:\n%s", len(content), &d.log)
		}
	}
	for size := range files[name] {
		check(files[name][:size], survivors(held, name, size))
	}
	check(slices.Concat(files[name], make([]byte, 4096)), survivors(held, name, len(files[name])))
}

func TestShortSnapshotIsCorruptAndNotClean(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	must(t, s.Snapshot(true, emitting("a", "b")))
	const name = "snapshot-00000001"
	content := d.files()[name]
	d.write(name, content[:len(content)-frameSize])
	d.restart(s, false, "a", "b")
	if d.files()[name+corruptSuffix] == nil {
		t.Error("the snapshot wasn't set aside")
	}
}

func TestSeedSurvivesWithoutRecords(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	seed := s.Seed()
	for _, name := range seedNames {
		d.write(name, []byte("garbage"))
		if s = d.restart(s, false); s.Seed() != seed {
			t.Fatalf("the seed was lost with %s", name)
		}
	}
}

func TestCrashDuringASnapshotLeavesTheOldState(t *testing.T) {
	d, crashed := newDisk(t), newDisk(t)
	s := d.open()
	s.Append(record("old"))
	must(t, s.Snapshot(true, func(emit func(Record)) {
		emit(Record{Data: make([]byte, 2*bufferSize)})
		s.Append(record("meanwhile"))
		crashed.reset(d.files())
	}))
	crashed.restart(s, false, "old", "meanwhile")
	if _, ok := crashed.files()[tempName]; ok {
		t.Error("the unfinished snapshot still takes room")
	}
}

func TestNewerVersionIsRefusedAndLeftAlone(t *testing.T) {
	d, seed, _ := filled(t)
	d.write("journal-00000002", []byte("laid out in a way that this version doesn't know"))
	d.write("snapshot-00000001", header{FormatVersion + 1, seed}.appendTo(nil))
	before := d.files()
	for range 2 { // the first refusal must let go of the lock
		if _, err := Open(d.dir, nil); err == nil || !strings.Contains(err.Error(), fmt.Sprint("format version ", FormatVersion+1)) {
			t.Fatalf("got %v, want an error that names the version", err)
		}
	}
	if !maps.EqualFunc(before, d.files(), bytes.Equal) {
		t.Error("the folder changed")
	}
}

func TestRefusedRecordIsSkipped(t *testing.T) {
	d := newDisk(t)
	s := d.open()
	must(t, s.Snapshot(true, emitting("a", "bad", "b")))
	must(t, s.Close())
	applied := 0
	err := d.open().Replay(func(r Record) error {
		if string(r.Data) == "bad" {
			return errors.New("no such kind")
		}
		applied++
		return nil
	})
	must(t, err)
	if applied != 2 || !strings.Contains(d.log.String(), "records=1 ") || !strings.Contains(d.log.String(), "no such kind") {
		t.Errorf("applied %d, and logged:\n%s", applied, &d.log)
	}
}

func TestFormatIsFixed(t *testing.T) {
	got := appendRecord(header{1, 2}.appendTo(nil), Record{Kind: 3, Tenant: "t", Data: []byte("d")})
	const want = "cardgrd\n\x01\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x009\xd7\xd8\x81" +
		"\x04\x00\x00\x004zE3\xa6\xe1\x8b\xd8\x03\x01td"
	if string(got) != want {
		t.Errorf("version 1 is written as %+q", got)
	}
}

// FuzzScan reads raw as a file, and also as the body of a frame with right
// checksums, which the fuzzer could not find by itself.
func FuzzScan(f *testing.F) {
	start := header{FormatVersion, 1}.appendTo(nil)
	f.Add(slices.Concat(start, appendRecord(nil, record("one")), endFrame()), true)
	f.Add(appendRecord(nil, record("two")), false)
	f.Add([]byte{1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01}, false)
	f.Fuzz(func(t *testing.T, raw []byte, snapshot bool) {
		kind := journalFile
		if snapshot {
			kind = snapshotFile
		}
		read := func(file []byte) (records []byte, good int64, err error) {
			good, err = scan(bytes.NewReader(file), int64(len(file)), kind, func(r Record) { records = appendRecord(records, r) })
			return records, good, err
		}
		sealed := slices.Concat(endFrame(), raw)
		sealFrame(sealed, nil)
		for _, file := range [][]byte{raw, slices.Concat(start, raw), slices.Concat(start, sealed, raw)} {
			records, good, err := read(file)
			if good > int64(len(file)) || err == nil && good != int64(len(file)) || int64(len(records)) > good {
				t.Fatalf("%d good bytes of %d gave %d bytes of records, and %v", good, len(file), len(records), err)
			}
			for _, again := range [][]byte{file[:good], slices.Concat(start, records)} {
				if got, _, _ := read(again); !bytes.Equal(got, records) {
					t.Fatalf("read %q, then %q", records, got)
				}
			}
		}
	})
}
