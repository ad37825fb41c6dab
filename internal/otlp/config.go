package otlp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/otlptranslator"
	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/internal/util/safeyaml"
)

// Config has the keys of Prometheus's otlp block. Start from DefaultConfig.
type Config struct {
	Strategy                    otlptranslator.TranslationStrategyOption `yaml:"translation_strategy"`
	Promote                     []string                                 `yaml:"promote_resource_attributes"`
	PromoteAll                  bool                                     `yaml:"promote_all_resource_attributes"`
	Ignore                      []string                                 `yaml:"ignore_resource_attributes"`
	KeepIdentifying             bool                                     `yaml:"keep_identifying_resource_attributes"`
	PromoteScope                bool                                     `yaml:"promote_scope_metadata"`
	CustomBuckets               bool                                     `yaml:"convert_histograms_to_nhcb"`
	SanitizeLeadingUnderscore   bool                                     `yaml:"label_name_underscore_sanitization"`
	PreserveMultipleUnderscores bool                                     `yaml:"label_name_preserve_multiple_underscores"`
}

// DefaultConfig returns Prometheus's defaults.
func DefaultConfig() Config {
	return Config{Strategy: otlptranslator.UnderscoreEscapingWithSuffixes, SanitizeLeadingUnderscore: true, PreserveMultipleUnderscores: true}
}

// LoadConfig reads a file, unless path is "". Its keys may stand under "otlp:", as in prometheus.yml.
func LoadConfig(path string) (Config, error) {
	if path == "" {
		return DefaultConfig(), nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	var file struct {
		Config `yaml:",inline"`
		Block  *Config `yaml:"otlp"`
	}
	file.Config, file.Block = DefaultConfig(), &file.Config
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return Config{}, safeyaml.Error(path, 0, err)
	}
	var second *struct{}
	if err := decoder.Decode(&second); second != nil || err != nil && !errors.Is(err, io.EOF) {
		return Config{}, fmt.Errorf("%s: holds more than one YAML document", path)
	}
	if err := file.check(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return file.Config, nil
}

var strategies = []otlptranslator.TranslationStrategyOption{
	otlptranslator.UnderscoreEscapingWithSuffixes, otlptranslator.UnderscoreEscapingWithoutSuffixes,
	otlptranslator.NoUTF8EscapingWithSuffixes, otlptranslator.NoTranslation,
}

// check also trims the names of attributes, as Prometheus does.
func (c *Config) check() error {
	switch {
	case !slices.Contains(strategies, c.Strategy):
		return fmt.Errorf("translation_strategy is %q, and must be one of %v", c.Strategy, strategies)
	case c.PromoteAll && len(c.Promote) > 0:
		return errors.New("give either promote_all_resource_attributes or promote_resource_attributes, not both")
	case !c.PromoteAll && len(c.Ignore) > 0:
		return errors.New("ignore_resource_attributes needs promote_all_resource_attributes: true")
	}
	for key, names := range map[string][]string{"promote_resource_attributes": c.Promote, "ignore_resource_attributes": c.Ignore} {
		for i := range names {
			if names[i] = strings.TrimSpace(names[i]); names[i] == "" {
				return fmt.Errorf("%s has an empty name", key)
			}
			if slices.Contains(names[:i], names[i]) {
				return fmt.Errorf("%s has %q twice", key, names[i])
			}
		}
	}
	return nil
}

func (c *Config) promotes(key string) bool {
	if c.PromoteAll {
		return !slices.Contains(c.Ignore, key)
	}
	return slices.Contains(c.Promote, key)
}
