package jsapi

import "strings"

const (
	plainRoot = "$JS.API."
	// queueGroup has NATS give each request to one node, however many sharedSubjects it matches.
	queueGroup = "holdfast"
)

// sharedSubjects are those under a root that every node takes. They cover all of JetStream's API
// but pulls and direct gets, whose senders rely on "no responders" when no primary listens.
var sharedSubjects = []string{
	"*", "*.*", "STREAM.>", "META.>", "SERVER.>", "ACCOUNT.>",
	"CONSUMER.*.*", "CONSUMER.*.*.*", "CONSUMER.CREATE.>", "CONSUMER.DURABLE.>", "CONSUMER.LEADER.>", "CONSUMER.PEER.>",
}

// roots are the starts of the subjects under which the API is served. Each ends in a dot.
type roots []string

func newRoots(config Config) roots {
	mapped := "$JS." + string(config.Prefix) + ".API."
	if config.MappedOnly {
		return roots{mapped}
	}
	return roots{mapped, plainRoot}
}

// subjects puts each of the given endings under each root.
func (rs roots) subjects(endings ...string) (subjects []string) {
	for _, root := range rs {
		for _, ending := range endings {
			subjects = append(subjects, root+ending)
		}
	}
	return subjects
}

// cut returns what follows the root in a subject, or "" if it is under none.
func (rs roots) cut(subject string) string {
	for _, root := range rs {
		if ending, found := strings.CutPrefix(subject, root); found {
			return ending
		}
	}
	return ""
}
