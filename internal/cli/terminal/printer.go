package terminal

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"

	"golang.org/x/term"
)

// Style is how a line looks where there is colour.
type Style string

// The styles.
const (
	Plain   Style = ""
	Bold    Style = "\x1b[1m"
	Faint   Style = "\x1b[2m"
	Good    Style = "\x1b[32m"
	Warning Style = "\x1b[33m"
	Bad     Style = "\x1b[31m"
)

func isInteractive(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// WantsColor reports whether f is a terminal whose user has not turned colour off.
func WantsColor(f *os.File) bool { return isInteractive(f) && os.Getenv("NO_COLOR") == "" }

// Printer collects output until [Printer.Flush].
type Printer struct {
	out   *bufio.Writer
	color bool
}

// NewPrinter returns a printer to out.
func NewPrinter(out io.Writer, color bool) *Printer {
	return &Printer{out: bufio.NewWriter(out), color: color}
}

// Flush writes the output, and returns the first error in doing so.
func (p *Printer) Flush() error { return p.out.Flush() }

// Line prints one line.
func (p *Printer) Line(style Style, format string, args ...any) {
	text := Escape(fmt.Sprintf(format, args...))
	if p.color && style != Plain {
		text = string(style) + text + "\x1b[0m"
	}
	fmt.Fprintln(p.out, text)
}

// Blank prints an empty line.
func (p *Printer) Blank() { p.Line(Plain, "") }

// JSON prints a value, with no character that a terminal would act on.
func (p *Printer) JSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range text.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			fmt.Fprintf(p.out, "%c", r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(p.out, `\u%04x`, unit)
		}
	}
	return nil
}

// Column is a table's column. Numbers are aligned to the right.
type Column struct {
	Title  string
	Number bool
}

// Row is a table's row, with one cell for each column.
type Row struct {
	Style Style
	Cells []string
}

// Table prints a blank line and then the rows under their titles, or nothing if
// there are no rows. It leaves out the columns that are empty throughout.
func (p *Printer) Table(cols []Column, rows []Row) {
	if len(rows) == 0 {
		return
	}
	widths := make([]int, len(cols))
	titles := Row{Style: Bold}
	for i, col := range cols {
		titles.Cells = append(titles.Cells, col.Title)
		for _, row := range rows {
			if row.Cells[i] != "" {
				widths[i] = max(widths[i], columns(col.Title), columns(Escape(row.Cells[i])))
			}
		}
	}
	p.Blank()
	for _, row := range append([]Row{titles}, rows...) {
		var cells []string
		for i, cell := range row.Cells {
			if widths[i] == 0 {
				continue
			}
			cell = Escape(cell)
			if padding := strings.Repeat(" ", widths[i]-columns(cell)); cols[i].Number {
				cells = append(cells, padding+cell)
			} else {
				cells = append(cells, cell+padding)
			}
		}
		p.Line(row.Style, "%s", strings.TrimRight(strings.Join(cells, "  "), " "))
	}
}
