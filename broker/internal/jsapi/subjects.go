package jsapi

import "strings"

const (
	plainRoot = "$JS.API."
	// queueGroup has NATS give each request to one node, however many sharedSubjects it matches.
	queueGroup = "holdfast"
)

// sharedSubjects are those under the root that every node takes. They cover all of JetStream's API
// but pulls and direct gets, whose senders rely on "no responders" when no primary listens.
var sharedSubjects = []string{
	"*", "*.*", "STREAM.>", "META.>", "SERVER.>", "ACCOUNT.>",
	"CONSUMER.*.*", "CONSUMER.*.*.*", "CONSUMER.CREATE.>", "CONSUMER.DURABLE.>", "CONSUMER.LEADER.>", "CONSUMER.PEER.>",
}

// root is the start of the API's subjects, and ends in a dot. There is only one, so that a user who
// is denied a call cannot make it under another.
type root string

func newRoot(config Config) root {
	if config.MappedOnly {
		return root("$JS." + string(config.Prefix) + ".API.")
	}
	return plainRoot
}

// subjects puts each of the given endings under the root.
func (r root) subjects(endings ...string) (subjects []string) {
	for _, ending := range endings {
		subjects = append(subjects, string(r)+ending)
	}
	return subjects
}

// cut returns what follows the root in a subject that is under it.
func (r root) cut(subject string) string { return strings.TrimPrefix(subject, string(r)) }
