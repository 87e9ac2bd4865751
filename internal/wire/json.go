package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Duration is written in JSON as a string such as "30s". It is never negative.
type Duration time.Duration

// String drops the zero units that time.Duration writes: "2m", not "2m0s".
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// ParseDuration reads a duration from zero to MaxDuration.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > MaxDuration {
		return 0, fmt.Errorf(`%.40q is not a duration from 0 to 100 years, such as "500ms", "30s" or "48h"`, text)
	}
	return d, nil
}

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		if parsed, err := ParseDuration(text); err == nil {
			*d = Duration(parsed)
			return nil
		}
	}
	// The decoder adds the field's name to an error of this type alone.
	return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.40s", data), Type: reflect.TypeFor[Duration]()}
}

// Encode returns the JSON of one of this package's shapes.
func Encode(shape any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(shape); err != nil {
		return ErrorReply(fmt.Errorf("encoding a %T: %w", shape, err))
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Decode reads a client's request into the struct that request points to. An
// empty request is an empty object. Unknown fields are refused by name.
func Decode(data []byte, request any) error {
	if len(data) > MaxRequest {
		return Errorf(CodeTooLarge, "the request has %d bytes, and the limit is %d", len(data), MaxRequest)
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return nil
	}
	if data[0] != '{' {
		return Errorf(CodeBadRequest, "the request must be a JSON object, or empty")
	}
	if err := decodeStrictly(data, request); err != nil {
		return Errorf(CodeBadRequest, "%.300s", explain(err))
	}
	return nil
}

func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if decoder.InputOffset() != int64(len(data)) {
		return errors.New("there is more after the first object")
	}
	return nil
}

// explain words a decoding error for someone who has never seen our Go types.
func explain(err error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
		return fmt.Sprintf("field %q must be %s, not %s", field, describe(mismatch.Type), mismatch.Value)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return "unknown field " + name + "; check its spelling, or leave it out"
	}
	return "the request is not valid JSON: " + err.Error()
}

func describe(t reflect.Type) string {
	if t == reflect.TypeFor[Duration]() {
		return `a duration from 0 to 100 years, in a string such as "30s"`
	}
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "a whole number in range"
	}
}

// DecodeReply reads a reply into the struct that reply points to, or returns
// the *Error that it holds. Unknown fields are ignored: a server may be newer.
func DecodeReply(data []byte, reply any) error {
	if err := ReplyError(data); err != nil {
		return err
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("the reply %.60q is not Holdfast's: %w", data, err)
	}
	return nil
}
