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

// add reads the KeyValue that m is at.
func (a *attributes) add(m *message) {
	if len(a.list) == maxLabels {
		a.invalid = errTooManyAttributes
		return
	}
	data := m.bytes()
	if p, ok := shortStringAttribute(borrow(data)); ok {
		a.list = append(a.list, p)
		return
	}
	key, value := m.keyValue(data)
	text := value.text
	if value.field != valueString && value.field != 0 {
		if a.rendered+len(data) > maxRenderedBytes {
			a.invalid = errLargeValues
			return
		}
		text = m.render(value)
		a.rendered += len(text)
	}
	a.list = append(a.list, pair{key, text})
}

// shortStringAttribute reads the usual KeyValue: a key and then a string, with all lengths in one byte.
func shortStringAttribute(s string) (_ pair, ok bool) {
	const first, second = 1<<3 | byte(protowire.BytesType), 2<<3 | byte(protowire.BytesType)
	if len(s) < 6 || len(s) >= 0x80 || s[0] != first || int(s[1])+6 > len(s) {
		return pair{}, false
	}
	key, rest := s[2:2+s[1]], s[2+s[1]:]
	return pair{key, rest[4:]}, rest[0] == second && int(rest[1]) == len(rest)-2 && rest[2] == first && int(rest[3]) == len(rest)-4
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
