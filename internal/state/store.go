// Package state keeps records in a folder, so that they outlive the process: a
// snapshot of everything, and a journal of what came after it. It knows how
// long each kind of record holds, but not what its data means.
//
// Trouble with the disk never fails a caller that appends. The store says that
// it is failing and asks for a snapshot, and the first that succeeds heals it.
package state

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"log/slog"
	"sync"

	"github.com/gofrs/flock"
)

// A journal is worth replacing once it is not small, and several times the snapshot.
// That keeps snapshots to a fraction of the bytes written, and a replay short.
const (
	smallJournal        = 16 << 20
	journalsPerSnapshot = 4
)

var errClosed = errors.New("the state folder is closed")

// Record is one piece of state. Replaying it twice must do no harm, since a
// journal can repeat what its snapshot holds.
type Record struct {
	Kind   Kind
	Tenant string
	Data   []byte
}

// Store is an open state folder. It is safe for concurrent use.
type Store struct {
	folder folder
	log    *slog.Logger
	lock   *flock.Flock
	clean  bool // the last run stopped cleanly

	// saving is held by whoever reads or replaces whole files, and is taken before mu.
	saving     sync.Mutex
	unreplayed []dataFile
	seedSaved  bool

	mu            sync.Mutex
	seed          uint64
	generation    uint64
	journal       writableFile // nil until this generation's first append
	journalEnd    int64
	journalBytes  int64 // of all journals since the last snapshot
	snapshotBytes int64
	appended      bool // since the last snapshot began
	lost          bool // since the last snapshot began
	failing       bool
	damaged       bool // part of the state was read from a file that is now set aside
	markedClean   bool
	closed        bool
	buf           []byte
}

// Seed returns the seed of the ids in the records. It is random at first, then kept.
func (s *Store) Seed() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seed
}

// AdoptSeed changes to the seed of a cluster. Records made with another seed mean
// nothing under this one and are discarded.
func (s *Store) AdoptSeed(seed uint64) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	if seed == s.seed {
		return nil
	}
	s.nextGenerationLocked()
	if err := cmp.Or(s.unmarkLocked(), s.folder.removeBefore(s.generation)); err != nil {
		return err
	}
	s.seed, s.seedSaved, s.unreplayed, s.clean = seed, false, nil, false
	s.journalBytes, s.snapshotBytes = 0, 0
	if err := s.saveSeed(seed); err != nil {
		s.failLocked(err)
	}
	return nil
}

// Append adds records to the journal in one write, with no fsync: they outlive
// the process, though not always the machine. It doesn't keep their Data.
func (s *Store) Append(records ...Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(records) == 0 {
		return
	}
	s.appended = true
	if err := cmp.Or(s.unmarkLocked(), s.appendLocked(records)); err != nil {
		s.failLocked(err)
	}
}

func (s *Store) appendLocked(records []Record) error {
	if s.journal == nil {
		file, err := s.folder.create(s.folder.path(dataFile{journalFile, s.generation}.name()))
		if err != nil {
			return err
		}
		s.journal, s.journalEnd = file, 0
	}
	b := s.buf[:0]
	if s.journalEnd == 0 {
		b = header{FormatVersion, s.seed}.appendTo(b)
	}
	for _, r := range records {
		b = appendRecord(b, r)
	}
	if cap(b) <= bufferSize {
		s.buf = b
	}
	if _, err := s.journal.WriteAt(b, s.journalEnd); err != nil {
		// Half a record would hide all that follow it.
		if s.journal.Truncate(s.journalEnd) != nil {
			s.nextGenerationLocked()
		}
		return err
	}
	s.journalEnd += int64(len(b))
	s.journalBytes += int64(len(b))
	return nil
}

// Snapshot replaces all earlier records with those that write emits, from one
// goroutine; emit doesn't keep their Data. Appends go on meanwhile, and are
// replayed after the snapshot. On an error the earlier records stay.
//
// With clean, the next run is told of a clean stop, unless something is appended
// during or after the snapshot.
func (s *Store) Snapshot(clean bool, write func(emit func(Record))) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return errClosed
	}
	s.nextGenerationLocked()
	s.appended, s.lost = false, false
	generation, seed, replacedBytes := s.generation, s.seed, s.journalBytes
	err := s.unmarkLocked()
	s.mu.Unlock()

	var size int64
	if err == nil {
		size, err = s.writeSnapshot(generation, seed, write)
	}
	if err == nil {
		s.unreplayed = nil
		err = cmp.Or(s.folder.removeBefore(generation), s.saveSeed(seed))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && clean && !s.appended {
		err = s.markLocked()
	}
	if err != nil {
		s.failLocked(err)
		return err
	}
	if s.failing && !s.lost {
		s.log.Info("The state folder can be written again, and is complete", "folder", s.folder.dir)
	}
	s.failing, s.damaged = s.lost, false
	s.snapshotBytes = size
	s.journalBytes -= replacedBytes
	return nil
}

func (s *Store) writeSnapshot(generation, seed uint64, write func(emit func(Record))) (size int64, err error) {
	err = s.folder.replace(dataFile{snapshotFile, generation}.name(), func(file io.Writer) error {
		// A bufio.Writer keeps its first error for Flush to return.
		w := bufio.NewWriterSize(file, bufferSize)
		put := func(b []byte) {
			n, _ := w.Write(b)
			size += int64(n)
		}
		b := header{FormatVersion, seed}.appendTo(nil)
		put(b)
		write(func(r Record) {
			// A record can be large, and memory short.
			b = appendHead(b[:0], r)
			put(b)
			put(r.Data)
		})
		put(endFrame())
		return w.Flush()
	})
	return size, err
}

// WantsSnapshot reports whether the journal is large, or the folder lacks
// something. It stays true while snapshots fail, so the caller paces its attempts.
func (s *Store) WantsSnapshot() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing || s.damaged || s.journalBytes > max(smallJournal, journalsPerSnapshot*s.snapshotBytes)
}

// Failing reports whether a write has failed since the last complete snapshot.
func (s *Store) Failing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing
}

// Close syncs the journal and unlocks the folder. Later appends are ignored.
func (s *Store) Close() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.journal != nil {
		err = s.journal.Sync()
	}
	s.nextGenerationLocked()
	s.closed = true
	return cmp.Or(err, s.lock.Close())
}

func (s *Store) nextGenerationLocked() {
	s.generation++
	if s.journal == nil {
		return
	}
	if err := s.journal.Close(); err != nil {
		s.failLocked(err)
	}
	s.journal = nil
}

func (s *Store) saveSeed(seed uint64) error {
	if s.seedSaved {
		return nil
	}
	for _, name := range seedNames {
		err := s.folder.replace(name, func(w io.Writer) error {
			_, err := w.Write(header{FormatVersion, seed}.appendTo(nil))
			return err
		})
		if err != nil {
			return err
		}
	}
	s.seedSaved = true
	return nil
}

func (s *Store) markLocked() error {
	s.markedClean = true
	return s.folder.replace(cleanName, func(io.Writer) error { return nil })
}

func (s *Store) unmarkLocked() error {
	if !s.markedClean {
		return nil
	}
	if err := s.folder.remove(cleanName); err != nil {
		return err
	}
	s.markedClean = false
	return s.folder.sync()
}

func (s *Store) failLocked(err error) {
	if !s.failing {
		s.log.Error("Can't write to the state folder; forwarding goes on, but a restart would forget the latest series",
			"folder", s.folder.dir, "err", err)
	}
	s.failing, s.lost = true, true
}
