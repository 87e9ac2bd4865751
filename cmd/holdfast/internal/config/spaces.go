package config

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	// layout matches the spaces that give a line its shape: before the key, after a list's dash and
	// around the key's colon, and before a comment or the end.
	layout = regexp.MustCompile(`(?m)^[\t\p{Zs}]*(-[\t\p{Zs}]+)*(["']?[\w-]+["']?[\t\p{Zs}]*:[\t\p{Zs}]*)?|[\t\p{Zs}]+(#|\r?$)`)
	indent = regexp.MustCompile(`(?m)^( +)[^\s#]`)
	space  = regexp.MustCompile(`\p{Zs}`)
)

// withPlainSpaces turns the tabs and no-break spaces that editors and web pages put in a file's
// layout into the only space that YAML knows. Those inside a value stay, since a path may hold one.
func withPlainSpaces(data []byte) []byte {
	data = layout.ReplaceAllFunc(asUTF8(data), func(part []byte) []byte { return space.ReplaceAll(part, []byte(" ")) })
	// Settings nest one level at most, so a tab is as deep as the other indented lines.
	tab := []byte("  ")
	if other := indent.FindSubmatch(data); other != nil {
		tab = other[1]
	}
	return layout.ReplaceAllFunc(data, func(part []byte) []byte { return bytes.ReplaceAll(part, []byte("\t"), tab) })
}

var suspect = regexp.MustCompile("(?m)^ *\t|^ *[`@]|[\\p{Cf}\\x{a0}\\x{2007}\\x{202f}]")

// suspectCharacter names the first character that may be why YAML cannot read a file, and is hard to
// see or to suspect. It returns "" if there is none.
func suspectCharacter(data []byte) string {
	data = asUTF8(data)
	found := suspect.FindIndex(data)
	if found == nil {
		return ""
	}
	character, _ := utf8.DecodeLastRune(data[:found[1]])
	name := fmt.Sprintf("the invisible character %U", character)
	switch character {
	case '\t':
		name = "a tab to indent"
	case '`', '@':
		name = fmt.Sprintf("%q at its start", character)
	}
	return fmt.Sprintf("line %d has %s", 1+bytes.Count(data[:found[0]], []byte("\n")), name)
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
