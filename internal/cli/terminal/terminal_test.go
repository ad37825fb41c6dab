package terminal

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

const hostile = "\x1b]0;title\a\u009b2J\u202e\r\n\x7f\U000e0041é"

func printed(t *testing.T, color bool, print func(*Printer)) string {
	t.Helper()
	var out strings.Builder
	p := NewPrinter(&out, color)
	print(p)
	if err := p.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEscapesStayText(t *testing.T) {
	got := printed(t, true, func(p *Printer) { p.Line(Bad, "%s", hostile+"\x9b") })
	if want := "\x1b[31m" + `\x1b]0;title\a\u009b2J\u202e\r\n\x7f\U000e0041é\x9b` + "\x1b[0m\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	got = printed(t, true, func(p *Printer) { _ = p.JSON(hostile) })
	var decoded string
	if err := json.Unmarshal([]byte(got), &decoded); err != nil || decoded != hostile || Escape(got) != strings.TrimSpace(got)+`\n` {
		t.Errorf("JSON %q reads back as %q, %v", got, decoded, err)
	}
}

func TestTablesAlignByWhatIsSeen(t *testing.T) {
	got := printed(t, false, func(p *Printer) {
		p.Table([]Column{{Title: "NAME"}, {Title: "UNUSED"}, {Title: "N", Number: true}}, []Row{
			{Style: Bad, Cells: []string{"日本語", "", Count(1234567)}},
			{Cells: []string{"e\u0301\t", "", Count(-123)}},
		})
	})
	if want := "\nNAME            N\n日本語  1,234,567\ne\u0301\\t          -123\n"; got != want {
		t.Errorf("got%s\nwant%s", got, want)
	}
}

func TestProgressShowsOnlyLongWorkOnATerminal(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	now := time.Unix(0, 0)
	p := NewProgress(file, func() time.Time { return now })
	if p.out != nil || WantsColor(file) {
		t.Error("a file was taken for a terminal")
	}

	var out strings.Builder
	p.out = &out
	for _, ms := range []int{100, 500, 550, 600} {
		now = time.UnixMilli(int64(ms))
		p.Show("at %d", ms)
	}
	p.Clear()
	if want := eraseLine + "at 500" + eraseLine + "at 600" + eraseLine; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
