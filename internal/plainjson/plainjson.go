// Package plainjson writes JSON with nothing escaped that need not be, and reads it strictly.
package plainjson

import (
	"bytes"
	"encoding/json"
	"errors"
)

// Encode returns the JSON of a value of one of this module's own types, which cannot fail.
func Encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Decode reads exactly one value. It refuses a field that it does not know, since to
// ignore a request or a setting would be to get it wrong.
func Decode(data []byte, into any) error {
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
