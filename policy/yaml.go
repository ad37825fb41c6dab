package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxExpandedBytes bounds a file with its aliases written out.
const maxExpandedBytes = 2 * maxFileBytes

var yamlErrorLine = regexp.MustCompile(`(?s)^line (\d+): (.*)`)

// decodeYAML returns the top node of each document in a file.
func decodeYAML(file File) ([]*yaml.Node, error) {
	start := position{file.Name, 1}
	switch {
	case len(file.Content) == 0:
		return nil, start.errorf("%w", ErrEmptyFile)
	case len(file.Content) > maxFileBytes:
		return nil, start.errorf("the file is larger than %d MiB; split it into several", maxFileBytes>>20)
	}
	documents, err := decodeDocuments(file.Content)
	if err != nil {
		return nil, syntaxError(file, err)
	}
	left := maxExpandedBytes
	for _, document := range documents {
		if err := checkAliases(file.Name, document, &left, map[*yaml.Node]bool{}); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func decodeDocuments(content []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document.Content...)
	}
}

// syntaxError finds the line of a mistake. The library gives none for some, and
// for others that of the enclosing block, so this looks for the shortest run of
// lines that fails in the same way.
func syntaxError(file File, err error) error {
	cause, from := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if parts := yamlErrorLine.FindStringSubmatch(cause); parts != nil {
		from, _ = strconv.Atoi(parts[1])
		cause = parts[2]
	}
	var ends []int
	end := 0
	for line := range bytes.Lines(file.Content) {
		end += len(line)
		ends = append(ends, end)
	}
	from = min(from, len(ends))
	line := from + sort.Search(len(ends)-from, func(i int) bool {
		_, other := decodeDocuments(file.Content[:ends[from-1+i]])
		return other != nil && other.Error() == err.Error()
	})
	if text := file.Content[:ends[line-1]]; bytes.HasPrefix(bytes.TrimLeft(lastLine(text), " "), []byte("\t")) {
		cause += " (indent with spaces, not tabs)"
	} else if bytes.HasPrefix(lastLine(text), []byte("```")) {
		cause += " (remove the lines of ``` that were copied with it)"
	} else if before, _, found := bytes.Cut(text, []byte("\u00a0")); found {
		cause += fmt.Sprintf(" (line %d has a no-break space, as text copied from a chat or a page can)", 1+bytes.Count(before, []byte("\n")))
	}
	return position{file.Name, line}.errorf("not valid YAML: %s", cause)
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSuffix(text, []byte("\n"))
	return text[bytes.LastIndexByte(text, '\n')+1:]
}

// checkAliases refuses aliases that hold themselves or multiply the file, so
// that the reader can follow them freely.
func checkAliases(file string, n *yaml.Node, left *int, open map[*yaml.Node]bool) error {
	*left -= len(n.Value) + 1
	if n.Kind == yaml.AliasNode {
		at := position{file, n.Line}
		if open[n.Alias] {
			return at.errorf("the alias *%s is inside its own anchor", n.Value)
		}
		open[n.Alias] = true
		defer delete(open, n.Alias)
		if err := checkAliases(file, n.Alias, left, open); err != nil {
			return err
		}
		if *left < 0 {
			return at.errorf("aliases expand the file to more than %d MiB", maxExpandedBytes>>20)
		}
	}
	for _, child := range n.Content {
		if err := checkAliases(file, child, left, open); err != nil {
			return err
		}
	}
	return nil
}
