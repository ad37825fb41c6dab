package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFileBytes is about forty thousand rules.
const maxFileBytes = 4 << 20

// ErrEmptyFile is the cause of the [Error] for a file of no bytes, which is what
// a reload finds while a file is being written.
var ErrEmptyFile = errors.New("the file has no bytes, as if it were still being written; for no rules, put a comment in it")

// Error is a mistake in a rules file.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

type position struct {
	file string
	line int
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func (p position) errorf(format string, args ...any) error {
	return &Error{File: p.file, Line: p.line, Err: fmt.Errorf(format, args...)}
}

// File is a rules file.
type File struct {
	Name    string
	Content []byte
}

// Load reads and parses the files that the patterns name, as a reload should.
func Load(patterns ...string) (*Rules, error) {
	files, err := Read(patterns...)
	if err != nil {
		return nil, err
	}
	return Parse(files...)
}

// LoadAtStart is like [Load], but takes a file of no bytes for one without rules,
// since there are no older rules to keep. It names such files, for a warning.
func LoadAtStart(patterns ...string) (rules *Rules, empty []string, err error) {
	files, err := Read(patterns...)
	if err != nil {
		return nil, nil, err
	}
	for i, f := range files {
		if len(f.Content) == 0 {
			empty, files[i].Content = append(empty, f.Name), []byte("\n")
		}
	}
	rules, err = Parse(files...)
	return rules, empty, err
}

// Read reads the files that the patterns name: in the order of the patterns, by
// name within a glob, and each once. A glob may match nothing, and passes over
// folders and hidden files. A plain name must exist.
func Read(patterns ...string) ([]File, error) { return new(Rules).ReadAgain(patterns...) }

// ReadAgain is [Read] for a reload. It fails if a glob that gave some of these rules
// matches nothing now, as happens while a folder is being replaced.
func (r *Rules) ReadAgain(patterns ...string) ([]File, error) {
	var files []File
	seen := map[string]bool{}
	for _, pattern := range patterns {
		names, err := expand(pattern)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 && r.cameFrom(pattern) {
			return nil, fmt.Errorf("%s: no file matches any more; to remove its rules, leave a file with only a comment in it", pattern)
		}
		for _, name := range names {
			path, err := filepath.Abs(name)
			if err != nil {
				return nil, err
			}
			if seen[path] {
				continue
			}
			seen[path] = true
			content, err := readFile(name)
			if err != nil {
				return nil, err
			}
			files = append(files, File{Name: name, Content: content})
		}
	}
	return files, nil
}

func (r *Rules) cameFrom(glob string) bool {
	return slices.ContainsFunc(r.filesWithEntries, func(name string) bool {
		matches, _ := filepath.Match(filepath.Clean(glob), filepath.Clean(name))
		return matches || name == glob
	})
}

func expand(pattern string) ([]string, error) {
	info, err := os.Stat(pattern)
	if err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s: is a folder; name its files with a glob, such as '%s'", pattern, filepath.Join(pattern, "*.yaml"))
	}
	if err == nil || !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	names, err := filepath.Glob(pattern)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	hidden := func(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
	return slices.DeleteFunc(names, func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && info.IsDir() || hidden(name) && !hidden(pattern)
	}), nil
}

// readFile reads just enough of an oversized file for Parse to refuse it.
func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s: %w", name, pathErr.Err)
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// Parse compiles rules files, in order. Its error is an [*Error] for the first
// mistake. With no files there are no rules.
func Parse(files ...File) (*Rules, error) {
	rules := &Rules{byName: map[string]*Rule{}}
	for _, file := range files {
		documents, err := decodeYAML(file)
		if err != nil {
			return nil, err
		}
		r := reader{file: file.Name, rules: rules}
		for _, document := range documents {
			r.document(document)
		}
		if r.err != nil {
			return nil, r.err
		}
		rules.files = append(rules.files, file.Name)
		if r.entries > 0 {
			rules.filesWithEntries = append(rules.filesWithEntries, file.Name)
		}
	}
	rules.finish()
	return rules, nil
}
