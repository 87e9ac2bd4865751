package natsapi

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// maxUnknown is how many requests may wait to hear that their queue does not exist. The rest get no answer.
const maxUnknown = 256

// strays deals with the requests that a wildcard has brought for a queue which its listener does not serve.
// While there is a wildcard, NATS does not answer any with "no responders".
type strays struct {
	replies   *replier
	partition cluster.PartitionID
	current   func(context.Context) (*catalog.Directory, error)
	unknown   chan stray
}

type stray struct {
	queue  string
	refuse func(error)
}

// take reports whether a request with no route is left to another primary, or will be answered later.
func (s *strays) take(m *nats.Msg, refuse func(error)) bool {
	if !cameByWildcard(s.replies.prefix, m) {
		return false
	}
	_, name := splitQueueSubject(s.replies.prefix, m.Subject)
	if q := s.replies.directory().Get(name); q != nil && !q.Restoring {
		return q.Partition != s.partition
	}
	if m.Reply != "" && s.replies.admits(m) {
		select {
		case s.unknown <- stray{name, refuse}:
		default:
		}
	}
	return true
}

// notFinal words the refusal of a put for a queue that does not exist. It must allow that the put is stored:
// the queue may be made before another primary's wildcard has brought that one the put.
func notFinal(err error) error {
	return refusal.NotPrimary.Errorf("primaries are changing, so try again in a moment; for now, %v", err)
}

// run answers for the queues that do not exist. Only a current catalog can tell: a queue that has
// just been made may have a primary which stores the put.
func (s *strays) run(ctx context.Context) {
	for {
		var waiting []stray
		select {
		case first := <-s.unknown:
			waiting = append(waiting, first)
		case <-ctx.Done():
			return
		}
		for range len(s.unknown) {
			waiting = append(waiting, <-s.unknown)
		}
		asking, cancel := context.WithTimeout(ctx, flushPatience)
		d, err := s.current(asking)
		cancel()
		for _, w := range waiting {
			if err != nil {
				w.refuse(err)
			} else if _, err := d.Usable(w.queue); err != nil {
				w.refuse(err)
			}
		}
	}
}
