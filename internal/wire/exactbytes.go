package wire

import (
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// ExactBytes is what a message's JSON adds for text that is not UTF-8, which a JSON string can
// hold only with U+FFFD in place of the odd bytes.
type ExactBytes struct {
	SubjectBase64 []byte `json:"subject_base64,omitempty"`
	// HeadersBase64 has all the values of each header that has such a value.
	HeadersBase64 map[string][][]byte `json:"headers_base64,omitempty"`
}

// ExactBytes is empty if the subject and the headers are UTF-8.
func (m StoredMessage) ExactBytes() (exact ExactBytes) {
	if !utf8.ValidString(m.Subject) {
		exact.SubjectBase64 = []byte(m.Subject)
	}
	for name, values := range m.Headers {
		if !slices.ContainsFunc(values, func(value string) bool { return !utf8.ValidString(value) }) {
			continue
		}
		if exact.HeadersBase64 == nil {
			exact.HeadersBase64 = map[string][][]byte{}
		}
		for _, value := range values {
			exact.HeadersBase64[name] = append(exact.HeadersBase64[name], []byte(value))
		}
	}
	return exact
}

// storedFields is a StoredMessage without its methods.
type storedFields StoredMessage

type storedJSON struct {
	storedFields
	ExactBytes
}

// MarshalJSON implements json.Marshaler. It adds the ExactBytes.
func (m StoredMessage) MarshalJSON() ([]byte, error) {
	return Encode(storedJSON{storedFields(m), m.ExactBytes()}), nil
}

// UnmarshalJSON implements json.Unmarshaler. It puts the ExactBytes back in their places.
func (m *StoredMessage) UnmarshalJSON(data []byte) error {
	var read storedJSON
	if err := json.Unmarshal(data, &read); err != nil {
		return err
	}
	*m = StoredMessage(read.storedFields)
	if read.SubjectBase64 != nil {
		m.Subject = string(read.SubjectBase64)
	}
	for name, values := range m.Headers {
		if exact := read.HeadersBase64[name]; len(exact) == len(values) {
			for i := range values {
				values[i] = string(exact[i])
			}
		}
	}
	return nil
}
