package sources

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/internal/usage"
)

// object is a JSON or YAML mapping. Dashboards have had too many shapes for a struct, and
// a query under a key that no struct knows would be missed. A missing key gives a zero value.
type object map[string]any

func objectOf(value any) object {
	switch v := value.(type) {
	case map[string]any:
		return v
	case map[any]any:
		o := object{}
		for key, item := range v {
			o[fmt.Sprint(key)] = item
		}
		return o
	}
	return nil
}

func (o object) object(key string) object { return objectOf(o[key]) }
func (o object) has(key string) bool      { return o[key] != nil }
func (o object) keys() []string           { return slices.Sorted(maps.Keys(o)) }

func (o object) text(key string) string {
	text, _ := o[key].(string)
	return text
}

func (o object) objects(key string) (objects []object) {
	items, _ := o[key].([]any)
	for _, item := range items {
		if child := objectOf(item); child != nil {
			objects = append(objects, child)
		}
	}
	return objects
}

// children returns the items of a list, or the values of a mapping in order of their keys.
func children(value any) []any {
	items, _ := value.([]any)
	o := objectOf(value)
	for _, key := range o.keys() {
		items = append(items, o[key])
	}
	return items
}

func (c *collector) readDocument(value any, depth int) error {
	items, _ := value.([]any)
	for i, item := range items {
		if expr, ok := item.(string); ok {
			c.add(usage.Query{Name: fmt.Sprintf("query %d", i+1), Expr: expr})
		}
	}
	return c.search(value, depth)
}

// search looks through a document for the things that hold queries.
func (c *collector) search(value any, depth int) error {
	o := objectOf(value)
	switch {
	case o == nil:
	case o.text("kind") == "ConfigMap":
		return c.readConfigMap(o, depth)
	case o.text("kind") == "GrafanaDashboard":
		return c.readDashboardResource(o, depth)
	case o.has("panels") || o.has("rows") || o.has("templating") || o.has("elements") && o.has("layout"):
		c.readDashboard(o)
		return nil
	case o.object("model") != nil && o.has("uid"), o.has("targets") && o.has("type"):
		(&dashboard{collector: c}).walk(value, place{})
		return nil
	case o.has("title") && o.objects("data") != nil:
		c.readGrafanaAlert(o)
		return nil
	case o.has("rules") && slices.Contains([]string{"graphite", "vlogs"}, o.text("type")):
		return nil
	case o.object("params").text("query") != "":
		c.add(usage.Query{Name: "a query in the log", Expr: o.object("params").text("query")})
		return nil
	default:
		c.readRule(o)
	}
	for _, child := range children(value) {
		if err := c.search(child, depth); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) readConfigMap(o object, depth int) error {
	for _, section := range []string{"data", "binaryData"} {
		for _, name := range o.object(section).keys() {
			var content io.Reader = strings.NewReader(o.object(section).text(name))
			if section == "binaryData" {
				content = base64.NewDecoder(base64.StdEncoding, content)
			}
			if err := c.readText(content, name, false, depth+1); err != nil {
				return fmt.Errorf("%s in the ConfigMap %q: %w", name, o.object("metadata").text("name"), err)
			}
		}
	}
	return nil
}

// readDashboardResource reads what the Grafana operator takes.
func (c *collector) readDashboardResource(o object, depth int) error {
	switch spec := o.object("spec"); {
	case spec.has("json"):
		return c.readText(strings.NewReader(spec.text("json")), ".json", true, depth+1)
	case spec.has("gzipJson"):
		return c.readText(base64.NewDecoder(base64.StdEncoding, strings.NewReader(spec.text("gzipJson"))), ".json.gz", true, depth+1)
	case !spec.has("configMapRef"):
		c.add(usage.Query{Name: fmt.Sprintf("dashboard %q", o.object("metadata").text("name")), Missing: "the file doesn't hold the dashboard itself"})
	}
	return nil
}

// readRule reads a rule as a file has it, or as the rules API does.
func (c *collector) readRule(o object) {
	name, expr := "a query", o.text("expr")
	switch {
	case o.has("alert"):
		name = fmt.Sprintf("alert %q", fmt.Sprint(o["alert"]))
	case o.has("record"):
		name = fmt.Sprintf("recording rule %q", fmt.Sprint(o["record"]))
	case o.has("grafana_alert"):
		name, expr = fmt.Sprintf("alert %q", o.object("grafana_alert").text("title")), ""
	case o.text("type") == "recording":
		name, expr = fmt.Sprintf("recording rule %q", o.text("name")), o.text("query")
	case o.text("type") == "alerting", o.has("name") && o.has("health"):
		name, expr = fmt.Sprintf("alert %q", o.text("name")), o.text("query")
	case expr == "":
		return
	}
	c.add(usage.Query{Name: name, Expr: expr})
	c.readTemplates(o, name)
}

const literal = `("(?:\\.|[^"\\])*"|` + "`[^`]*`)"

var (
	templateQueries = regexp.MustCompile(`(?:\{\{-?|\bwith|\brange|\bif|[(=])\s*query[\s(]+(?:printf\s+)?` + literal + `|` + literal + `[^|"}]*\|\s*query\b`)
	formatVerbs     = regexp.MustCompile(`%[sdv]`)
)

// readTemplates reads the queries that an alert's annotations and labels make.
func (c *collector) readTemplates(rule object, name string) {
	for _, value := range slices.Concat(children(rule["annotations"]), children(rule["labels"])) {
		text, _ := value.(string)
		for _, found := range templateQueries.FindAllStringSubmatch(text, -1) {
			if expr, err := strconv.Unquote(cmp.Or(found[1], found[2])); err == nil {
				c.add(usage.Query{Name: "a template of " + name, Expr: formatVerbs.ReplaceAllLiteralString(strings.ReplaceAll(expr, "%q", `"%s"`), "${value}")})
			}
		}
	}
}

func (c *collector) readGrafanaAlert(o object) {
	d := dashboard{collector: c}
	for _, step := range o.objects("data") {
		model := step.object("model")
		if max(d.kindOf(step["datasourceUid"]), d.kindOf(model["datasource"])) != foreign {
			c.add(usage.Query{Name: fmt.Sprintf("alert %q", o.text("title")), Expr: model.text("expr")})
		}
	}
}
