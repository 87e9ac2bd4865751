package delivery

import (
	"crypto/rand"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/plainjson"
)

// advise publishes JetStream's advisory for a message that was terminated, or has had its last
// delivery. It never waits.
func (s *Service) advise(d queue.Death) {
	event := server.TypedEvent{ID: rand.Text(), Time: time.Now().UTC()}
	var root string
	var advisory any
	if d.Terminated {
		root, event.Type = server.JSAdvisoryConsumerMsgTerminatedPre, server.JSConsumerDeliveryTerminatedAdvisoryType
		advisory = server.JSConsumerDeliveryTerminatedAdvisory{
			TypedEvent: event, Stream: d.QueueName, Consumer: d.Group,
			ConsumerSeq: d.Number, StreamSeq: uint64(d.Seq), Deliveries: uint64(d.Count), Reason: d.Reason,
		}
	} else {
		root, event.Type = server.JSAdvisoryConsumerMaxDeliveryExceedPre, server.JSConsumerDeliveryExceededAdvisoryType
		advisory = server.JSConsumerDeliveryExceededAdvisory{
			TypedEvent: event, Stream: d.QueueName, Consumer: d.Group, StreamSeq: uint64(d.Seq), Deliveries: uint64(d.Count),
		}
	}
	s.send(root+"."+d.QueueName+"."+d.Group, leaf.Message{Body: plainjson.Encode(advisory)})
}
