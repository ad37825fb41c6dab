package fetch

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// acceptScrape asks for what Prometheus prefers, since a target may expose more series in OpenMetrics.
const acceptScrape = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8," +
	"text/plain;version=1.0.0;escaping=allow-utf-8;q=0.8,text/plain;version=0.0.4;q=0.6,*/*;q=0.1"

// Body is the text of a file, a URL or standard input.
type Body struct {
	// Name says where the text came from, and holds no credentials.
	Name, Text string
}

// Reader reads bodies.
type Reader struct {
	Client   *http.Client
	Stdin    io.Reader
	MaxBytes int64
	// Progress hears how many bytes of a body have been read.
	Progress func(name string, bytes int)
}

// Read reads a file, a URL, or standard input for "-".
func (r *Reader) Read(source string) (Body, error) {
	switch {
	case source == "-":
		return r.read("stdin", r.Stdin, 0)
	case strings.Contains(source, "://"):
		return r.readURL(source)
	}
	file, err := os.Open(source)
	if err != nil {
		return Body{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Body{}, err
	}
	return r.read(source, file, info.Size())
}

func (r *Reader) readURL(source string) (Body, error) {
	u, err := parseURL(source)
	if err != nil {
		return Body{}, err
	}
	response, err := send(r.Client, u, acceptScrape, nil)
	if err != nil {
		return Body{}, fmt.Errorf("%s: %w", public(u), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Body{}, fmt.Errorf("%s: the server answered %s", public(u), response.Status)
	}
	return r.read(public(u), response.Body, 0)
}

// read takes the size where it is known, and otherwise 0.
func (r *Reader) read(name string, from io.Reader, size int64) (Body, error) {
	tooLarge := fmt.Errorf("%s: larger than the limit of %d bytes; raise --max-size", name, r.MaxBytes)
	if size > r.MaxBytes {
		return Body{}, tooLarge
	}
	var text strings.Builder
	text.Grow(int(size))
	from = transform.NewReader(bufio.NewReaderSize(from, 1<<20), unicode.BOMOverride(transform.Nop))
	for buffer := make([]byte, 4096); ; {
		n, err := from.Read(buffer)
		text.Grow(n) // doubles, where Write would copy a large text many more times
		text.Write(buffer[:n])
		switch {
		case int64(text.Len()) > r.MaxBytes:
			return Body{}, tooLarge
		case err == io.EOF:
			return Body{Name: name, Text: text.String()}, nil
		case err != nil:
			return Body{}, fmt.Errorf("%s: %w", name, err)
		}
		r.Progress(name, text.Len())
	}
}
