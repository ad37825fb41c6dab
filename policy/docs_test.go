package policy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	yamlBlock    = regexp.MustCompile("(?ms)^( *)```ya?ml *\n(.*?)^ *```")
	rulesSection = regexp.MustCompile(`(?m)^(rewrites|limits|merges|autopilot):`)
)

func TestEveryExampleInTheDocsIsValid(t *testing.T) {
	if _, err := Load("../rules.example.yaml"); err != nil {
		t.Error(err)
	}
	examples := 0
	for _, pattern := range []string{"../*.md", "../docs/*.md"} {
		pages, err := filepath.Glob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range pages {
			content, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			text := string(content)
			for _, at := range yamlBlock.FindAllStringSubmatchIndex(text, -1) {
				indent, block := text[at[2]:at[3]], text[at[4]:at[5]]
				// Blank lines stand in for the page above, so that a mistake is reported at its line.
				example := strings.Repeat("\n", strings.Count(text[:at[4]], "\n")) + block
				example = strings.ReplaceAll(example, "\n"+indent, "\n")
				if !rulesSection.MatchString(example) {
					continue
				}
				examples++
				if _, err := Parse(File{Name: page, Content: []byte(example)}); err != nil {
					t.Error(err)
				}
			}
		}
	}
	if examples == 0 {
		t.Error("found no examples")
	}
}
