// Package names has the rules for the names of queues and groups, and for the
// patterns of subjects. Clients and nodes apply the same ones.
package names

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Max is the most bytes in the name of a queue or a group.
	Max = 255
	// MaxPlain is the most in one that is Plain.
	MaxPlain = 128
	// MaxPattern is the most bytes in a pattern that a queue captures.
	MaxPattern = 256
	// MaxFilter is the most in one that chooses messages, which must be able to name the longest subject.
	MaxFilter = 2 << 10
	// DefaultGroup is the group that a queue has unless it names others.
	DefaultGroup = "default"
)

// Valid reports whether name can name a queue or a group. These are JetStream's names, less
// those that cannot be printed. Each is one literal token of a subject.
func Valid(name string) bool {
	forbidden := func(r rune) bool { return blank(r) || strings.ContainsRune(`.*>/\`, r) }
	return name != "" && len(name) <= Max && utf8.ValidString(name) && !strings.ContainsFunc(name, forbidden)
}

func blank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

// Check says why name is not Valid. The kind is "queue" or "group".
func Check(kind, name string) error {
	if !Valid(name) {
		return fmt.Errorf(`%s name %.160q must be 1 to %d bytes of UTF-8, with no space, control character or any of . * > / \`, kind, name, Max)
	}
	return nil
}

// Plain reports whether name is one that Holdfast's own protocol gives to something new.
// Every client can use such a name, and feature level 1 has no others.
func Plain(name string) bool {
	for _, c := range []byte(name) {
		letter := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '_' && c != '-' {
			return false
		}
	}
	return name != "" && len(name) <= MaxPlain
}

// CheckPlain says why name is not Plain.
func CheckPlain(kind, name string) error {
	if !Plain(name) {
		return fmt.Errorf("%s name %.160q must be 1 to %d of A-Z a-z 0-9 _ -", kind, name, MaxPlain)
	}
	return nil
}

// CheckPattern says what is wrong with a pattern: tokens joined by dots, in which *
// stands for one token and a final > for one or more. The error's text follows the pattern.
func CheckPattern(pattern string) error { return checkPattern(pattern, MaxPattern) }

// CheckFilter is CheckPattern for one that chooses messages.
func CheckFilter(filter string) error { return checkPattern(filter, MaxFilter) }

func checkPattern(pattern string, limit int) error {
	if len(pattern) > limit {
		return fmt.Errorf("is longer than %d bytes", limit)
	}
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		switch {
		case token == "":
			return errors.New("has an empty token")
		case strings.ContainsFunc(token, blank):
			return errors.New("holds a space or a control character")
		case len(token) > 1 && strings.ContainsAny(token, "*>"):
			return errors.New("has a wildcard inside a token; * and > stand alone between dots")
		case token == ">" && i < len(tokens)-1:
			return errors.New("has > before its last token")
		}
	}
	return nil
}

// Overlap reports whether some subject matches both patterns.
func Overlap(a, b string) bool {
	for {
		x, restA, moreA := strings.Cut(a, ".")
		y, restB, moreB := strings.Cut(b, ".")
		switch {
		case x == ">" || y == ">":
			return true
		case x != y && x != "*" && y != "*":
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}
