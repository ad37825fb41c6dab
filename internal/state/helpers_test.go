package state

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// disk is a folder on a disk that can be filled up.
type disk struct {
	t   *testing.T
	dir string
	log bytes.Buffer
	// room is the bytes that may still be written, or negative for any number.
	room int
}

func newDisk(t *testing.T) *disk {
	return &disk{t: t, dir: filepath.Join(t.TempDir(), "data"), room: -1}
}

type limitedFile struct {
	writableFile
	disk *disk
}

func (f limitedFile) WriteAt(b []byte, offset int64) (int, error) {
	if f.disk.room < 0 {
		return f.writableFile.WriteAt(b, offset)
	}
	n, _ := f.writableFile.WriteAt(b[:min(len(b), f.disk.room)], offset)
	if f.disk.room -= n; n < len(b) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func (d *disk) open() *Store {
	d.t.Helper()
	s, err := open(folder{dir: d.dir, create: func(path string) (writableFile, error) {
		file, err := createPrivate(path)
		return limitedFile{file, d}, err
	}}, slog.New(slog.NewTextHandler(&d.log, nil)))
	must(d.t, err)
	d.t.Cleanup(func() { s.Close() })
	return s
}

// start opens the folder and replays it. Close writes nothing, so it stands for a crash as well.
func (d *disk) start() (s *Store, texts []string, clean bool) {
	d.t.Helper()
	s = d.open()
	clean = s.Clean()
	err := s.Replay(func(r Record) error {
		if want := record(string(r.Data)); r.Kind != want.Kind || r.Tenant != want.Tenant {
			d.t.Errorf("replayed %+v, want %+v", r, want)
		}
		texts = append(texts, string(r.Data))
		return nil
	})
	must(d.t, err)
	return s, texts, clean
}

func (d *disk) restart(s *Store, wantClean bool, want ...string) *Store {
	d.t.Helper()
	must(d.t, s.Close())
	s, got, clean := d.start()
	if !slices.Equal(got, want) || clean != wantClean {
		d.t.Fatalf("replayed %q, clean %v; want %q, clean %v", got, clean, want, wantClean)
	}
	return s
}

func (d *disk) files() map[string][]byte {
	entries, err := os.ReadDir(d.dir)
	must(d.t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(d.dir, entry.Name()))
		must(d.t, err)
	}
	return files
}

func (d *disk) reset(files map[string][]byte) {
	must(d.t, os.RemoveAll(d.dir))
	must(d.t, os.Mkdir(d.dir, 0o700))
	for name, content := range files {
		d.write(name, content)
	}
	d.log.Reset()
}

func (d *disk) write(name string, content []byte) {
	must(d.t, os.WriteFile(filepath.Join(d.dir, name), content, 0o600))
}

func record(text string) Record {
	return Record{Kind: Kind(len(text)), Tenant: fmt.Sprintf("%.2s", text), Data: []byte(text)}
}

func emitting(texts ...string) func(func(Record)) {
	return func(emit func(Record)) {
		for _, text := range texts {
			emit(record(text))
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
