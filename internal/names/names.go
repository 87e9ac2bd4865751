// Package names has the rules for the names of queues and groups, and for the
// patterns of subjects. Clients and nodes apply the same ones.
package names

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const (
	// Max is the most characters in the name of a queue or a group.
	Max = 128
	// MaxPattern is the most bytes in a pattern.
	MaxPattern = 256
	// DefaultGroup is the group that a queue has unless it names others.
	DefaultGroup = "default"
)

// Valid reports whether name can name a queue or a group.
func Valid(name string) bool {
	for _, c := range []byte(name) {
		letter := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '_' && c != '-' {
			return false
		}
	}
	return name != "" && len(name) <= Max
}

// Check says why name is not Valid. The kind is "queue" or "group".
func Check(kind, name string) error {
	if !Valid(name) {
		return fmt.Errorf("%s name %.160q must be 1 to %d of A-Z a-z 0-9 _ -", kind, name, Max)
	}
	return nil
}

// CheckPattern says what is wrong with a pattern: tokens joined by dots, in which *
// stands for one token and a final > for one or more. The error's text follows the pattern.
func CheckPattern(pattern string) error {
	if len(pattern) > MaxPattern {
		return fmt.Errorf("is longer than %d bytes", MaxPattern)
	}
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		switch {
		case token == "":
			return errors.New("has an empty token")
		case strings.ContainsFunc(token, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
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
