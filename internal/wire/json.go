package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Duration is written in JSON as a string such as "30s".
type Duration = duration.Duration

// Encode returns the JSON of one of this package's shapes.
func Encode(shape any) []byte { return plainjson.Encode(shape) }

// Decode reads a client's request into the struct that request points to. An
// empty request is an empty object. Unknown fields are refused by name.
func Decode(data []byte, request any) error {
	limit := MaxRequest
	if _, settings := request.(*Settings); settings {
		limit = MaxSettingsRequest
	}
	if len(data) > limit {
		return Errorf(CodeTooLarge, "the request has %d bytes, and the limit is %d", len(data), limit)
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return nil
	}
	if data[0] != '{' {
		return Errorf(CodeBadRequest, "the request must be a JSON object, or empty")
	}
	if err := plainjson.Decode(data, request); err != nil {
		return Errorf(CodeBadRequest, "%.300s", explain(err))
	}
	return nil
}

// explain words a decoding error for someone who has never seen our Go types.
func explain(err error) string {
	if value, ok := errors.AsType[queueconf.ValueError](err); ok {
		return value.Error()
	}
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
