package config

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"unicode/utf16"
)

const tabWidth = 8

var (
	// layout matches the spaces that give a line its shape: before the key, after a list's dash and
	// around the key's colon, and before a comment or the end.
	layout = regexp.MustCompile(`(?m)^[\t\p{Zs}]*(-[\t\p{Zs}]+)*(["']?[\w-]+["']?[\t\p{Zs}]*:[\t\p{Zs}]*)?|[\t\p{Zs}]+(#|\r?$)`)
	space  = regexp.MustCompile(`\p{Zs}`)
)

// withPlainSpaces turns the tabs and no-break spaces that editors and web pages put in a file's
// layout into the only space that YAML knows. Those inside a value stay, since a path may hold one.
func withPlainSpaces(data []byte) []byte {
	return layout.ReplaceAllFunc(asUTF8(data), func(part []byte) []byte {
		return bytes.ReplaceAll(space.ReplaceAll(part, []byte(" ")), []byte("\t"), bytes.Repeat([]byte(" "), tabWidth))
	})
}

// asUTF8 reads the encodings that YAML does, which a byte-order mark tells apart.
func asUTF8(data []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && len(data)%2 == 0 && order.Uint16(data) == '\ufeff' {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			data = []byte(string(utf16.Decode(units)))
		}
	}
	return []byte(strings.TrimPrefix(string(data), "\ufeff"))
}
