package queueconf

import (
	"encoding"
	"encoding/json"
	"fmt"
)

// ValueError says what is wrong with the text of a setting, in words that name the setting.
type ValueError string

func (e ValueError) Error() string { return string(e) }

func badValue(format string, args ...any) error { return ValueError(fmt.Sprintf(format, args...)) }

// unmarshalText reads a JSON string, or any other value as if it were in quotes.
func unmarshalText(data []byte, into encoding.TextUnmarshaler) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		data = []byte(text)
	}
	return into.UnmarshalText(data)
}
