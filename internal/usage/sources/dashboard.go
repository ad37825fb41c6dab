package sources

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/usage"
)

// kind is what is known of a data source. Of two statements the greater counts.
type kind uint8

const (
	unknown kind = iota
	foreign
	prometheus
)

// dashboard reads one Grafana dashboard, of any schema version.
type dashboard struct {
	*collector
	title string
	// types gives the type of data source that each variable or import placeholder stands for.
	types            map[string]string
	numbers, filters []string
}

// place is where in a dashboard a query is.
type place struct {
	name       string
	datasource kind
	shown      []string
}

func (c *collector) readDashboard(o object) {
	d := &dashboard{collector: c, title: cmp.Or(o.text("title"), o.text("uid"), "untitled"), types: map[string]string{}}
	for _, input := range o.objects("__inputs") {
		d.types[input.text("name")] = input.text("pluginId")
	}
	variables := o.object("templating").objects("list")
	for _, v := range o.objects("variables") {
		if spec := v.object("spec"); spec != nil {
			spec["type"] = strings.ToLower(strings.TrimSuffix(v.text("kind"), "Variable"))
			variables = append(variables, spec)
		}
	}
	for _, v := range variables {
		d.declare(v)
	}
	for _, v := range variables {
		d.readVariable(v)
	}
	for _, key := range o.keys() {
		if key != "templating" && key != "variables" {
			d.walk(o[key], place{name: strings.TrimSuffix(key, "s")})
		}
	}
}

var numeric = regexp.MustCompile(`^\s*(-?[\d.]+([eE][-+]?\d+|ms|[smhdwy])?|\$__auto\w*)\s*$`)

// declare notes what a variable means for the queries that use it.
func (d *dashboard) declare(v object) {
	var values []string
	for _, option := range append(v.objects("options"), v.object("current")) {
		for _, value := range append(children(option["value"]), option["value"]) {
			if text, ok := value.(string); ok && text != "" && text != "$__all" {
				values = append(values, text)
			}
		}
	}
	switch v.text("type") {
	case "datasource":
		d.types[v.text("name")] = cmp.Or(v.text("pluginId"), v.text("query"))
	case "adhoc":
		for _, filter := range slices.Concat(v.objects("filters"), v.objects("baseFilters"), v.objects("defaultKeys")) {
			d.filters = append(d.filters, cmp.Or(filter.text("key"), filter.text("text")))
		}
	case "groupby":
		d.filters = append(d.filters, values...)
	case "custom", "constant", "textbox", "text", "interval":
		for option := range strings.SplitSeq(v.text("query"), ",") {
			// An option may be "text : value". A colon without spaces is part of the value, as in a recording rule's name.
			parts := strings.Split(option, " : ")
			if option != "" {
				values = append(values, parts[len(parts)-1])
			}
		}
	}
	d.filters = slices.DeleteFunc(d.filters, func(name string) bool { return name == "" })
	if len(values) > 0 && !slices.ContainsFunc(values, func(value string) bool { return !numeric.MatchString(value) }) {
		d.numbers = append(d.numbers, v.text("name"))
	}
}

// notPromQL is for the variables of old dashboards, which give a data source only by name.
var notPromQL = regexp.MustCompile(`^\s*((?i:select|show)\s|\{\s*"find")`)

func (d *dashboard) readVariable(v object) {
	if kind := v.text("type"); kind != "query" && kind != "" {
		return
	}
	query := v.object("query")
	datasource := max(d.kindOf(v["datasource"]), d.kindOfWrapper(query))
	if query.has("spec") {
		query = query.object("spec")
	}
	expr := cmp.Or(v.text("query"), query.text("query"), query.text("expr"), query.text("__legacyStringValue"), v.text("definition"))
	if datasource == prometheus || datasource == unknown && !notPromQL.MatchString(expr) {
		d.addQuery(expr, place{name: fmt.Sprintf("variable %q", v.text("name"))})
	}
}

// walk finds every "expr" below a value.
func (d *dashboard) walk(value any, at place) {
	o := objectOf(value)
	switch {
	case o.object("model") != nil && o.has("uid"):
		d.library[o.text("uid")] = true
		o.object("model")["title"] = cmp.Or(o.object("model").text("title"), o.text("name"))
		delete(o.object("model"), "libraryPanel")
	case o.has("panels"):
		// A row's data source is not its panels'.
		at = place{name: "panel"}
	case o.has("targets") || o.has("vizConfig") || o.has("libraryPanel"):
		at = place{name: fmt.Sprintf("panel %q", cmp.Or(o.text("title"), o.object("libraryPanel").text("name"), "untitled")), shown: labelsInLinks(value)}
		at.datasource = d.kindOf(o["datasource"])
		if library := o.object("libraryPanel"); library != nil && !library.has("model") && len(o.objects("targets")) == 0 {
			missing := fmt.Sprintf("its library panel %q is in none of the sources", library.text("uid"))
			d.met++
			d.references = append(d.references, reference{library.text("uid"), usage.Query{Name: d.nameOf(at), Source: d.source, Missing: missing}})
		}
	case o.has("internal"):
		// A link to another data source.
		at.datasource = d.kindOf(o.object("internal")["datasourceUid"])
	default:
		if at.name == "annotation" && o.has("name") {
			at.name = fmt.Sprintf("annotation %q", o.text("name"))
		}
		at.datasource = max(at.datasource, d.kindOf(o["datasource"]), d.kindOfWrapper(o))
	}
	if o.has("expr") && at.datasource != foreign {
		shown := place{name: at.name, shown: slices.Concat(at.shown, labelsInLegends(o))}
		d.addQuery(o.text("expr"), shown)
	}
	for _, child := range children(value) {
		d.walk(child, at)
	}
}

func (d *dashboard) nameOf(at place) string {
	if d.title == "" {
		return "library " + at.name
	}
	return fmt.Sprintf("%s of dashboard %q", at.name, d.title)
}

func (d *dashboard) addQuery(expr string, at place) {
	used := slices.DeleteFunc(slices.Clone(d.numbers), func(name string) bool {
		return !strings.Contains(expr, "$"+name) && !strings.Contains(expr, "${"+name) && !strings.Contains(expr, "[["+name)
	})
	d.add(usage.Query{Name: d.nameOf(at), Expr: expr, Numbers: used, Filters: d.filters, Shown: usage.LabelsNamed(at.shown...).Names})
}

var (
	placeholder = regexp.MustCompile(`^(?:\$\{?|\[\[)([\w-]+)`)
	ofMetrics   = regexp.MustCompile(`(?i)prom|metric|mimir|thanos|cortex`)
)

// kindOf takes a data source's name or uid, or an object with its type and uid.
func (d *dashboard) kindOf(datasource any) kind {
	o := objectOf(datasource)
	name, _ := datasource.(string)
	name = cmp.Or(name, o.text("uid"))
	typ := d.datasources[name]
	if found := placeholder.FindStringSubmatch(name); found != nil {
		typ = d.types[found[1]]
	}
	if known := max(kindOfType(typ), kindOfType(o.text("type"))); known != unknown {
		return known
	}
	if strings.Contains(strings.ToLower(name), "loki") && !ofMetrics.MatchString(name) {
		return foreign
	}
	return unknown
}

// kindOfWrapper reads the type of data source as version 2 of the schema gives it, around a query.
func (d *dashboard) kindOfWrapper(o object) kind {
	switch name := o.text("kind"); {
	case !o.has("spec"):
	case name == "DataQuery":
		return kindOfType(o.text("group"))
	case name == strings.ToLower(name):
		return kindOfType(name)
	}
	return unknown
}

func kindOfType(typ string) kind {
	switch {
	case typ == "" || typ == "datasource" || typ == "mixed" || placeholder.MatchString(typ):
		return unknown
	case ofMetrics.MatchString(typ) && !strings.Contains(typ, "logs"):
		return prometheus
	}
	return foreign
}

var (
	inLegend = regexp.MustCompile(`\{\{\s*([^{}\s]+)\s*\}\}`)
	inLink   = regexp.MustCompile(`__(?:field|series)\.labels(?:\.(\w+)|\[["']([^"']+)["']\])`)
)

func labelsInLegends(target object) (names []string) {
	for _, key := range []string{"legendFormat", "titleFormat", "textFormat"} {
		for _, found := range inLegend.FindAllStringSubmatch(target.text(key), -1) {
			names = append(names, found[1])
		}
	}
	return append(names, strings.FieldsFunc(target.text("tagKeys"), func(r rune) bool { return r == ',' || r == ' ' })...)
}

func labelsInLinks(value any) (names []string) {
	if text, ok := value.(string); ok && strings.Contains(text, ".labels") {
		for _, found := range inLink.FindAllStringSubmatch(text, -1) {
			names = append(names, found[1]+found[2])
		}
	}
	for _, child := range children(value) {
		names = append(names, labelsInLinks(child)...)
	}
	return names
}
