package names

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// reserved has the first tokens of the subjects that belong to NATS.
var reserved = []string{"_INBOX", "$JS", "$JSC", "$NRG", "$SYS"}

// events starts the subjects of JetStream's advisories, which a stream may keep. Nobody answers them.
const events = "$JS.EVENT."

var errReserved = errors.New("is reserved by NATS")

// Reserved reports whether a subject is NATS's own or is under Holdfast's prefix. No queue
// takes a message on such a subject, even if it has a pattern that starts with a wildcard.
func Reserved(subject, prefix string) bool {
	first, _, _ := strings.Cut(subject, ".")
	rest, ours := strings.CutPrefix(subject, prefix)
	return ours && strings.HasPrefix(rest, ".") || slices.Contains(reserved, first) && !strings.HasPrefix(subject, events)
}

// CheckCapture says why Holdfast's own protocol gives no queue a pattern that has passed
// CheckPattern. The error's text follows the pattern.
func CheckCapture(pattern, prefix string) error {
	switch first, _, _ := strings.Cut(pattern, "."); {
	case first == "*" || first == ">":
		return errors.New("must start with a literal token")
	case strings.HasPrefix(first, "$") && !strings.HasPrefix(pattern, "$KV.") && !strings.HasPrefix(pattern, "$O."):
		return errReserved
	}
	return CheckStreamCapture(pattern, prefix, nil)
}

// CheckStreamCapture is CheckCapture by JetStream's wider rule. The words are those that follow
// the prefix in Holdfast's subjects.
//
// A leading wildcard is refused if its subscription would get the requests and replies that
// are really sent. They would not be stored, but their senders could no longer tell when
// nobody serves them.
func CheckStreamCapture(pattern, prefix string, words []string) error {
	first, rest, _ := strings.Cut(pattern, ".")
	if first != "*" && first != ">" {
		switch {
		case slices.Contains(reserved, first) && !strings.HasPrefix(pattern, events):
			return errReserved
		case Overlap(pattern, prefix+".>"):
			return fmt.Errorf("overlaps Holdfast's own subjects, %s.>", prefix)
		}
		return nil
	}
	if second, _, _ := strings.Cut(rest, "."); first == ">" || second == "*" || second == ">" {
		return errors.New("would capture replies to _INBOX; make its first or second token a literal one")
	}
	busy := []string{"$JS.API.>", "$JS.ACK.>", "$JS.FC.>"}
	for _, word := range words {
		busy = append(busy, prefix+"."+word+".>")
	}
	for _, requests := range busy {
		if Overlap(pattern, requests) {
			return fmt.Errorf("would capture the requests on %s; start it with a literal token", requests)
		}
	}
	return nil
}

// Level1Capture reports whether a queue may capture the pattern at feature level 1.
func Level1Capture(pattern string) bool { return strings.IndexAny(pattern, "$*>") != 0 }
