package delivery

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

const ackRoot = "$JS.ACK."

// ackSubject is the reply subject of a delivery, taken apart.
type ackSubject struct {
	stream, consumer string
	seq              queue.Seq
	queue.Receipt
}

// parseAckSubject reads what follows ackRoot: the two names, and then a label.
func parseAckSubject(rest string) (s ackSubject, ok bool) {
	s.stream, rest, _ = strings.Cut(rest, ".")
	s.consumer, rest, ok = strings.Cut(rest, ".")
	var numbers [5]uint64
	for i := range numbers {
		token, after, more := strings.Cut(rest, ".")
		number, err := strconv.ParseUint(token, 10, 63)
		if err != nil || more != (i < len(numbers)-1) {
			return ackSubject{}, false
		}
		numbers[i], rest = number, after
	}
	s.Count, s.seq, s.Number, s.Stamp = uint32(numbers[0]), queue.Seq(numbers[1]), numbers[2], queue.Instant(numbers[3])
	return s, ok && numbers[0] <= math.MaxUint32 && s.seq != 0
}

// ack is the body of a message to an ackSubject.
type ack struct {
	queue.Confirm
	// next is set if it is also a pull, whose body is pull.
	next bool
	pull []byte
}

func parseAck(body []byte) (a ack, ok bool) {
	switch word, rest := string(body[:min(len(body), len("+ACK"))]), body[min(len(body), len("+ACK")):]; {
	case len(rest) == 0 && (word == "" || word == "+ACK" || word == "+OK"):
		a.Action = queue.ActionAck
	case len(rest) == 0 && word == "+WPI":
		a.Action = queue.ActionProgress
	case word == "+NXT":
		a.Action, a.next, a.pull = queue.ActionAck, true, rest
	case word == "-NAK":
		a.Confirm, ok = parseNak(bytes.TrimSpace(rest))
		return a, ok
	case bytes.HasPrefix(body, []byte("+TERM")):
		a.Action, a.Reason = queue.ActionTerm, keptReason(string(bytes.TrimSpace(body[len("+TERM"):])))
	default:
		return ack{}, false
	}
	return a, true
}

// parseNak reads nothing, JSON or a duration.
func parseNak(options []byte) (_ queue.Confirm, ok bool) {
	var given struct {
		Delay     time.Duration `json:"delay"`
		Reason    string        `json:"reason"`
		Uncounted bool          `json:"uncounted"`
	}
	var err error
	if bytes.HasPrefix(options, []byte("{")) {
		err = json.Unmarshal(options, &given)
	} else if len(options) > 0 {
		given.Delay, err = time.ParseDuration(string(options))
	}
	return queue.Confirm{Action: queue.ActionNak, Delay: max(given.Delay, 0), Reason: keptReason(given.Reason), Uncounted: given.Uncounted}, err == nil
}

func keptReason(given string) string {
	return strings.Clone(strings.ToValidUTF8(given[:min(len(given), wire.MaxReason)], ""))
}

// ackTaker gathers the acks that arrive together. It is for the Host's goroutine.
type ackTaker struct {
	host     *Host
	requests engine.Requests
	// listing is that of the latest ack's stream, which is nearly always the next one's too.
	listing *catalog.Listing
	// termRemoves is for termsOf.
	termsOf     *catalog.Listing
	termRemoves bool
}

func (t *ackTaker) take(m *nats.Msg) {
	subject, named := parseAckSubject(m.Subject[len(ackRoot):])
	a, known := parseAck(m.Data)
	if !named || !known {
		return
	}
	if t.listing == nil || t.listing.Name != subject.stream {
		if t.listing = t.host.Listing(subject.stream); t.listing == nil {
			return
		}
	}
	var done func(error)
	if m.Reply != "" && !a.next {
		done = t.replyTo(m.Reply, a.Action)
	}
	if a.Seq = subject.seq; a.Action == queue.ActionTerm && t.removesTerminated() {
		a.Action, done = queue.ActionAck, t.adviseThen(subject, a.Reason, done)
	}
	t.requests.ConfirmReceipt(engine.Group{Queue: t.listing, Name: subject.consumer}, a.Confirm, subject.Receipt, done)
	if a.next && m.Reply != "" {
		t.host.takePull(subject.stream, subject.consumer, m.Reply, nil, a.pull)
	}
}

// replyTo answers an ack only once it has taken effect, because clients take any reply for success.
// A request for another delivery or for more time is answered though it came too late, as in JetStream.
func (t *ackTaker) replyTo(inbox string, action queue.Action) func(error) {
	service := t.host.service
	return func(err error) {
		switch {
		case err == nil, errors.Is(err, refusal.Superseded) && (action == queue.ActionNak || action == queue.ActionProgress):
			service.reply(inbox, leaf.Message{})
		// Acks are not mapped, so beside a real JetStream the consumer may be that one's.
		case errors.Is(err, refusal.NoGroup) && service.config.Root == server.JSApiPrefix+".":
			service.post(inbox, statusNoResponders.header())
		}
	}
}

// removesTerminated reports whether the stream keeps only what is owed. JetStream removes a
// terminated message from such a stream, whose limits would otherwise fill with dead ones.
func (t *ackTaker) removesTerminated() bool {
	if t.termsOf != t.listing {
		spec, err := t.listing.Spec()
		t.termsOf, t.termRemoves = t.listing, err == nil && spec.Stream != nil && spec.Settings.Limits.Resolve().Retain == 0
	}
	return t.termRemoves
}

func (t *ackTaker) adviseThen(s ackSubject, reason string, done func(error)) func(error) {
	service := t.host.service
	return func(err error) {
		if err == nil {
			service.advise(queue.Death{QueueName: s.stream, Group: s.consumer, Seq: s.seq, Count: s.Count, Terminated: true, Number: s.Number, Reason: reason})
		}
		if done != nil {
			done(err)
		}
	}
}

func (t *ackTaker) submit() {
	t.host.primary.Submit(&t.requests)
	t.listing = nil
}
