package state

import (
	"cmp"
	"errors"
	"os"
	"strings"
)

// Clean tells before Replay whether the last run stopped cleanly. A clean
// snapshot is replayed again after a later crash, so what in it holds only after
// a clean stop must be left out unless Clean is true.
func (s *Store) Clean() bool {
	s.saving.Lock()
	defer s.saving.Unlock()
	return s.clean
}

// Replay passes the saved records to apply, once: the snapshot, then the journals,
// in order. A record's Data is valid only during the call, and apply must not
// call Snapshot or Clean. Replay uses up the mark of a clean stop.
//
// Damage is logged and never stops a start. A file is read up to its first fault,
// and a record that apply refuses is skipped. An error means that the folder
// can't be used, as when a file may not be opened.
func (s *Store) Replay(apply func(Record) error) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	err := s.unmarkLocked()
	s.mu.Unlock()
	if err != nil {
		return err
	}

	skipped := 0
	var firstRefusal error
	for _, f := range s.unreplayed {
		good, fault, err := s.scanFile(f, func(r Record) {
			if err := apply(r); err != nil {
				skipped, firstRefusal = skipped+1, cmp.Or(firstRefusal, err)
			}
		})
		if err != nil {
			return err
		}
		s.mu.Lock()
		if fault != nil {
			s.dealWith(f.name(), good, fault)
		}
		if f.kind == snapshotFile {
			s.snapshotBytes = good
		} else {
			s.journalBytes += good
		}
		s.mu.Unlock()
	}
	s.unreplayed = nil
	if firstRefusal != nil {
		s.log.Warn("Skipped saved records that can't be used", "folder", s.folder.dir, "records", skipped, "first_err", firstRefusal)
	}
	return nil
}

// scanFile keeps a fault in a file's content apart from an error in opening it.
func (s *Store) scanFile(f dataFile, visit func(Record)) (good int64, fault, err error) {
	file, err := os.Open(s.folder.path(f.name()))
	if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, nil, err
	}
	good, fault = scan(file, info.Size(), f.kind, visit)
	return good, fault, nil
}

// dealWith handles a file of which only the first good bytes could be read. A
// torn journal is what a crash leaves, and stays until the next snapshot.
func (s *Store) dealWith(name string, good int64, fault error) {
	path := s.folder.path(name)
	if errors.Is(fault, errTorn) && strings.HasPrefix(name, string(journalFile)) {
		s.log.Info("A journal ends in an unfinished write; all before it is kept", "file", path, "kept_bytes", good)
		return
	}
	s.damaged = true
	s.log.Error("Setting aside a corrupt state file; the guard starts with what could be read, and admits the rest in order of arrival",
		"file", path, "moved_to", path+corruptSuffix, "kept_bytes", good, "err", fault)
	if err := os.Rename(path, path+corruptSuffix); err != nil {
		s.failLocked(err)
	}
}
