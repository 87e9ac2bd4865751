package natsapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// maxStatusRequests is how many may wait. NATS drops the rest, and other nodes answer them.
	maxStatusRequests = 256
	// cutOffDelay is how long a node that is cut off from the ledger lets the others answer first.
	cutOffDelay = 200 * time.Millisecond
)

// serveStatus answers the requests for the cluster's status. Every node does, and the caller
// takes the first answer: in a NATS queue group, a frozen node would swallow its share just
// when the status is most wanted.
func serveStatus(ctx context.Context, inbox <-chan *nats.Msg, replies *replier, ledger *csl.Ledger, status func() wire.Status) {
	for {
		var first *nats.Msg
		select {
		case first = <-inbox:
		case <-ctx.Done():
			return
		}
		if view, _ := ledger.Watch(); !view.Started || !view.Connected {
			select {
			case <-time.After(cutOffDelay):
			case <-ctx.Done():
				return
			}
		}
		requests := slices.AppendSeq([]*nats.Msg{first}, arrived(inbox))
		body := wire.Encode(status())
		var tooLarge error
		if limit := replies.conn.MaxPayload(); int64(len(body)) > limit {
			tooLarge = wire.Errorf(wire.CodeTooLarge,
				"the answer has %d bytes, and NATS's max_payload is %d; raise it, or read /status.json on a node's HTTP port", len(body), limit)
		}
		for _, m := range requests {
			if replies.admits(m) {
				replies.answer(m.Reply, body, cmp.Or(wire.Decode(m.Data, &noFields{}), tooLarge))
			}
		}
	}
}
