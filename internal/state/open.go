package state

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/gofrs/flock"
)

// Open creates the folder if need be, and locks it. It refuses a folder that
// another guard has open or that a newer version wrote, and leaves it untouched.
func Open(dir string, log *slog.Logger) (*Store, error) {
	return open(folder{dir: dir, create: createPrivate}, log)
}

func open(d folder, log *slog.Logger) (*Store, error) {
	s := &Store{folder: d, log: log, lock: flock.New(d.path(lockName), flock.SetPermissions(0o600))}
	if log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	if err := s.load(); err != nil {
		s.lock.Close()
		return nil, fmt.Errorf("state folder %s (--storage.path): %w", d.dir, err)
	}
	return s, nil
}

func (s *Store) load() error {
	if err := os.MkdirAll(s.folder.dir, 0o700); err != nil {
		return err
	}
	if locked, err := s.lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return errors.New("another cardguard is using it; give each guard a folder of its own")
	}
	files, err := s.folder.list()
	if err != nil {
		return err
	}
	faults, err := s.readHeaders(files)
	if err != nil {
		return err
	}

	for _, f := range files {
		s.generation = f.generation + 1
		if faults[f.name()] != nil {
			continue
		}
		if f.kind == snapshotFile {
			s.unreplayed = nil
		}
		s.unreplayed = append(s.unreplayed, f)
	}
	for name, fault := range faults {
		s.dealWith(name, 0, fault)
	}
	_, err = os.Stat(s.folder.path(cleanName))
	s.markedClean = err == nil
	s.clean = s.markedClean && s.endsInWholeSnapshot(files)

	if err := errors.Join(s.folder.remove(tempName), s.saveSeed(s.seed)); err != nil {
		s.failLocked(err)
	}
	return nil
}

// readHeaders settles the seed, and returns what is wrong with each file that
// can't be used. The newest file's seed wins. It changes nothing on disk.
func (s *Store) readHeaders(files []dataFile) (map[string]error, error) {
	var names []string
	for _, f := range slices.Backward(files) {
		names = append(names, f.name())
	}
	faults := map[string]error{}
	s.seed = rand.Uint64() // the runtime's generator is seeded by the system, and can't be predicted
	settled, seedCopies := false, 0
	for i, name := range append(names, seedNames[:]...) {
		file, err := os.Open(s.folder.path(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		h, err := readHeader(file)
		file.Close()
		switch {
		case err != nil:
			faults[name] = err
		case h.version > FormatVersion:
			return nil, fmt.Errorf("%s has format version %d, and this cardguard reads up to %d; run a newer cardguard, or move the folder away to start without state",
				name, h.version, FormatVersion)
		case settled && h.seed != s.seed:
			faults[name] = errors.New("it belongs to another guard's state")
		default:
			s.seed, settled = h.seed, true
			if i >= len(files) {
				seedCopies++
			}
		}
	}
	s.seedSaved = seedCopies == len(seedNames)
	return faults, nil
}

func (s *Store) endsInWholeSnapshot(files []dataFile) bool {
	if len(s.unreplayed) != 1 || s.unreplayed[0].kind != snapshotFile || s.unreplayed[0] != files[len(files)-1] {
		return false
	}
	_, fault, err := s.scanFile(s.unreplayed[0], func(Record) {})
	return fault == nil && err == nil
}
