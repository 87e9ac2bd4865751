package jsapi

import "strings"

// queueGroup has NATS give each request to one node, however many sharedSubjects it matches.
const queueGroup = "holdfast"

// sharedSubjects are those under the root that every node takes. They cover all of JetStream's API
// but pulls and direct gets, whose senders rely on "no responders" when no primary listens.
var sharedSubjects = []string{
	"*", "*.*", "STREAM.>", "META.>", "SERVER.>", "ACCOUNT.>",
	"CONSUMER.*.*", "CONSUMER.*.*.*", "CONSUMER.CREATE.>", "CONSUMER.DURABLE.>", "CONSUMER.LEADER.>", "CONSUMER.PEER.>",
}

// root is Config.Root.
type root string

// subjects puts each of the given endings under the root.
func (r root) subjects(endings ...string) (subjects []string) {
	for _, ending := range endings {
		subjects = append(subjects, string(r)+ending)
	}
	return subjects
}

// cut returns what follows the root in a subject that is under it.
func (r root) cut(subject string) string { return strings.TrimPrefix(subject, string(r)) }
