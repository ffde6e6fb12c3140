package transports

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// FieldError is a fault in a profile or message. Its text never holds the field's value.
type FieldError struct {
	Field   string // a dotted path; empty for the whole document
	Problem string
	// Transient marks a fault of the Processor's host, such as an unset variable, which an
	// operator can mend while the message waits.
	Transient bool
}

func (e *FieldError) Error() string { return strings.TrimSpace(e.Field + " " + e.Problem) }

// Invalid returns a permanent FieldError.
func Invalid(field, problem string) error { return &FieldError{Field: field, Problem: problem} }

// Within puts parent in front of a FieldError's path. Other errors, and nil, pass through.
func Within(parent string, err error) error {
	inner, ok := errors.AsType[*FieldError](err)
	if !ok {
		return err
	}
	outer := *inner
	outer.Field = strings.TrimSuffix(parent+"."+inner.Field, ".")
	return &outer
}

// DecodeObject fills the struct that into points to from a JSON object. Unlike encoding/json it
// names the faulty key, lists the known ones and quotes no value. Null means absent.
func DecodeObject[T any](raw []byte, into *T) error {
	object, err := splitObject(raw)
	if err != nil {
		return err
	}
	return decodeFields(object, into)
}

func splitObject(raw []byte) (map[string]json.RawMessage, error) {
	var object map[string]json.RawMessage
	err := json.Unmarshal(raw, &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && len(raw) > 0 {
		return nil, Invalid("", fmt.Sprintf("is not valid JSON at byte %d; check the quotes, commas and braces", syntax.Offset))
	}
	if err != nil || object == nil {
		return nil, Invalid("", "must be a JSON object")
	}
	return object, nil
}

func decodeFields[T any](object map[string]json.RawMessage, into *T) error {
	target := reflect.ValueOf(into).Elem()
	fields := map[string]reflect.Value{}
	for i := range target.NumField() {
		if key := target.Type().Field(i).Tag.Get("json"); key != "" {
			key, _, _ = strings.Cut(key, ",")
			fields[key] = target.Field(i)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		field, ok := fields[key]
		if !ok {
			return Invalid(safeKey(key), "is not a known key; use "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if err := json.Unmarshal(object[key], field.Addr().Interface()); is[*FieldError](err) {
			return Within(key, err)
		} else if err != nil {
			return Invalid(key, "must be "+describeType(field.Type()))
		}
	}
	return nil
}

func describeType(t reflect.Type) string {
	switch {
	case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.String:
		return "an object whose values are strings"
	case t.Kind() == reflect.Map:
		return "an object"
	case t.Kind() == reflect.Slice:
		return "an array"
	default:
		return "a string"
	}
}

var plainKey = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,31}$`)

// safeKey hides a key that looks like a misplaced value.
func safeKey(key string) string {
	if plainKey.MatchString(key) {
		return key
	}
	return "(odd key)"
}

// IsAbsent reports whether a raw field was left out or null.
func IsAbsent(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }

// stringLiteral matches a string in valid JSON, with the colon that follows it if it is a key.
var stringLiteral = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?`)

// MapStrings rewrites every string value of valid JSON, at any depth. Keys, order and numbers
// stay byte for byte.
func MapStrings(raw json.RawMessage, rewrite func(string) string) json.RawMessage {
	return stringLiteral.ReplaceAllFunc(raw, func(literal []byte) []byte {
		var value string
		if bytes.HasSuffix(literal, []byte(":")) || json.Unmarshal(literal, &value) != nil {
			return literal
		}
		rewritten := rewrite(value)
		if rewritten == value {
			return literal
		}
		quoted, _ := json.Marshal(rewritten) // a string always marshals
		return quoted
	})
}
