package otlp

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// pair is an attribute or a label. It may borrow from the export.
type pair struct{ name, value string }

// attributes are those of one resource, scope, point or exemplar, in the order in which they came.
type attributes struct {
	list []pair
	// rendered is the bytes of the values that were no strings.
	rendered int
	// invalid is set if they are past a limit. The list is then incomplete.
	invalid error
}

var (
	errTooManyAttributes = fmt.Errorf("there are more than %d attributes, which is a fixed limit", maxLabels)
	errLargeValues       = fmt.Errorf("the attributes that are not strings take more than %d bytes, which is a fixed limit", maxRenderedBytes)
	errTooDeep           = fmt.Errorf("an attribute has arrays or maps nested more than %d deep, which is a fixed limit", maxDepth)
)

func (a *attributes) reset() { *a = attributes{list: a.list[:0]} }

func (a *attributes) get(name string) (value string, found bool) {
	for _, p := range a.list {
		if p.name == name {
			return p.value, true
		}
	}
	return "", false
}

// add reads the KeyValue that m is at, and moves m past those that follow it, as long as they hold strings.
func (a *attributes) add(m *message) {
	if data := m.bytes(); len(a.list) == maxLabels {
		a.invalid = errTooManyAttributes
		return
	} else if p, ok := stringAttribute(borrow(data)); ok {
		a.list = append(a.list, p)
	} else {
		a.addAnyValue(m.reader, data)
	}

	list, s, at, same := a.list, borrow(m.data), m.end, tag(m.number, protowire.BytesType)
	for at < len(s) && s[at] == same && len(list) < maxLabels {
		start, end := shortContent(s, at)
		if end > len(s) {
			break
		}
		p, ok := stringAttribute(s[start:end])
		if !ok {
			break
		}
		list, at = append(list, p), end
	}
	a.list, m.end = list, at
}

// stringAttribute reads the usual KeyValue: a key and then a string, neither of them very long.
func stringAttribute(s string) (_ pair, ok bool) {
	const first, second = 1<<3 | byte(protowire.BytesType), 2<<3 | byte(protowire.BytesType)
	key, keyEnd := shortContent(s, 0)
	value, valueEnd := shortContent(s, keyEnd)
	text, textEnd := shortContent(s, value)
	if valueEnd != len(s) || textEnd != len(s) || s[0] != first || s[keyEnd] != second || s[value] != first {
		return pair{}, false
	}
	return pair{s[key:keyEnd], s[text:]}, true
}

func (a *attributes) addAnyValue(r *reader, data []byte) {
	key, value := r.keyValue(data)
	text := value.text
	if value.field != valueString && value.field != 0 {
		if a.rendered+len(data) > maxRenderedBytes {
			a.invalid = errLargeValues
			return
		}
		text = r.render(value)
		a.rendered += len(text)
	}
	a.list = append(a.list, pair{key, text})
}

// anyValue is an AnyValue. Its field is zero if it is empty.
type anyValue struct {
	field  protowire.Number
	number uint64
	text   string
	data   []byte
}

func (r *reader) keyValue(data []byte) (key string, value anyValue) {
	for m := r.open("KeyValue", data); m.next(); {
		switch m.number {
		case attributeKey:
			key = m.text()
		case attributeValue:
			r.anyValue(m.bytes(), &value)
		}
	}
	return key, value
}

func (r *reader) anyValue(data []byte, v *anyValue) {
	for m := r.open("AnyValue", data); m.next(); {
		switch m.number {
		case valueString:
			*v = anyValue{field: m.number, text: m.text()}
		case valueBool, valueInt:
			*v = anyValue{field: m.number, number: m.varint()}
		case valueDouble:
			*v = anyValue{field: m.number, number: m.fixed64()}
		case valueArray, valueMap, valueBytes:
			*v = anyValue{field: m.number, data: m.bytes()}
		}
	}
}

// render spells a value that is no string as Prometheus does, which is mostly as JSON.
func (r *reader) render(v anyValue) string {
	switch f := math.Float64frombits(v.number); {
	case v.field == valueInt:
		return strconv.FormatInt(int64(v.number), 10)
	case v.field == valueBool:
		return strconv.FormatBool(v.number != 0)
	case v.field == valueBytes:
		return base64.StdEncoding.EncodeToString(v.data)
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	// It fails on a NaN or an infinity in an array or map, and Prometheus then has no label either.
	_ = encoder.Encode(r.forJSON(v, 0))
	return strings.TrimSuffix(text.String(), "\n")
}

func (r *reader) forJSON(v anyValue, depth int) any {
	if depth > maxDepth {
		r.fail(errTooDeep)
		return nil
	}
	switch v.field {
	case valueString:
		return v.text
	case valueBool:
		return v.number != 0
	case valueInt:
		return int64(v.number)
	case valueDouble:
		return math.Float64frombits(v.number)
	case valueBytes:
		if len(v.data) > 0 {
			return v.data
		}
	case valueArray:
		array := []any{}
		for m := r.open("ArrayValue", v.data); m.next(); {
			if m.number == listValues {
				var element anyValue
				r.anyValue(m.bytes(), &element)
				array = append(array, r.forJSON(element, depth+1))
			}
		}
		return array
	case valueMap:
		object := map[string]any{}
		for m := r.open("KeyValueList", v.data); m.next(); {
			if m.number == listValues {
				key, element := r.keyValue(m.bytes())
				object[key] = r.forJSON(element, depth+1)
			}
		}
		return object
	}
	return nil
}
