package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/names"
)

// IsSubject reports whether a message could be published on a subject.
func IsSubject(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" {
			return false
		}
	}
	return !strings.ContainsAny(subject, " \t\r\n\f")
}

// WhyNotAmong says why a subject is not one that a queue's patterns capture, or returns "". The text
// starts with the subject.
func WhyNotAmong(subject string, patterns []string, queue string) string {
	switch {
	case !IsSubject(subject):
		return fmt.Sprintf("%.100q must be tokens joined by dots, with no space and no wildcard", subject)
	case !slices.ContainsFunc(patterns, func(pattern string) bool { return names.Overlap(pattern, subject) }):
		return fmt.Sprintf("%.100q is not among the subjects of queue %q", subject, queue)
	}
	return ""
}
