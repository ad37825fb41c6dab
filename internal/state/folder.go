package state

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	lockName = "lock"
	// The mark of a clean stop is a file of its own, since removing one works on a full disk.
	cleanName     = "clean"
	tempName      = "writing.tmp"
	corruptSuffix = ".corrupt"
)

// seedNames hold the seed while there is no journal or snapshot to hold it.
var seedNames = [...]string{"seed", "seed.copy"}

type fileKind string

const (
	snapshotFile fileKind = "snapshot"
	journalFile  fileKind = "journal"
)

// dataFile is a snapshot or a journal. A snapshot replaces all files of lower
// generations; the journal of its own generation holds what came after it began.
type dataFile struct {
	kind       fileKind
	generation uint64
}

func (f dataFile) name() string { return fmt.Sprintf("%s-%08d", f.kind, f.generation) }

// writableFile is what the store needs of an [os.File].
type writableFile interface {
	io.WriterAt
	Truncate(size int64) error
	Sync() error
	Close() error
}

type folder struct {
	dir    string
	create func(path string) (writableFile, error)
}

func createPrivate(path string) (writableFile, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func (d folder) path(name string) string { return filepath.Join(d.dir, name) }

// list returns the data files in the order of replay.
func (d folder) list() ([]dataFile, error) {
	entries, err := os.ReadDir(d.dir)
	var files []dataFile
	for _, entry := range entries {
		kind, number, _ := strings.Cut(entry.Name(), "-")
		generation, parseErr := strconv.ParseUint(number, 10, 63)
		f := dataFile{fileKind(kind), generation}
		if parseErr == nil && f.name() == entry.Name() && (f.kind == snapshotFile || f.kind == journalFile) {
			files = append(files, f)
		}
	}
	slices.SortFunc(files, func(a, b dataFile) int {
		return cmp.Or(cmp.Compare(a.generation, b.generation), cmp.Compare(b.kind, a.kind))
	})
	return files, err
}

// replace writes a file so that a crash leaves either all of it or what was there before.
func (d folder) replace(name string, fill func(io.Writer) error) error {
	temp := d.path(tempName)
	file, err := d.create(temp)
	if err != nil {
		return err
	}
	if err = fill(io.NewOffsetWriter(file, 0)); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(temp, d.path(name))
	}
	if err != nil {
		os.Remove(temp)
		return err
	}
	return d.sync()
}

func (d folder) remove(name string) error {
	if err := os.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeBefore removes the data files of lower generations.
func (d folder) removeBefore(generation uint64) error {
	files, err := d.list()
	for _, f := range files {
		if f.generation < generation {
			err = cmp.Or(err, d.remove(f.name()))
		}
	}
	return err
}

// sync makes renames and removals last through a power cut.
func (d folder) sync() error {
	dir, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network and container file systems can't sync a folder, and answer so.
	if err := dir.Sync(); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
