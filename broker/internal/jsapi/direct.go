package jsapi

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	directVerb = "DIRECT.GET."
	// maxBatchBytes bounds the messages of one batch. Its end says how many more there are.
	maxBatchBytes = 32 << 20
	// A node reads and sends maxBatches at once, and maxWaitingBatches more may wait.
	maxBatches, maxWaitingBatches = 4, 1024
	// batchStride is about how many bytes of a batch are sent between two looks for room.
	batchStride = 256 << 10
)

// status is the rest of the first line of a reply that has no message.
type status string

// The statuses of a direct get.
const (
	statusNotFound    status = "404 Message Not Found"
	statusNoResults   status = "404 No Results"
	statusEmpty       status = "408 Empty Request"
	statusMalformed   status = "408 Malformed Request"
	statusBadRequest  status = "408 Bad Request"
	statusTimeout     status = "408 Request Timeout"
	statusLevel       status = "412 Required Api Level"
	statusTooMany     status = "413 Too Many Results"
	statusTooLarge    status = "413 Message Exceeds Max Payload"
	statusBusy        status = "429 Too Many Requests"
	statusNoResponder status = "503"
)

// directAPI serves direct gets. Unlike JetStream's they come only from the primary, after a
// barrier. Their replies go on the leaf, since a client's connection cannot send a status.
type directAPI struct {
	config  Config
	root    root
	replies *replier

	batches, waitingBatches places
	// running has the batches, and lifetime ends when the Server closes.
	running  sync.WaitGroup
	lifetime context.Context
	stop     context.CancelFunc
}

func newDirectAPI(config Config, root root, replies *replier) *directAPI {
	lifetime, stop := context.WithCancel(context.Background())
	return &directAPI{
		config: config, root: root, replies: replies, lifetime: lifetime, stop: stop,
		batches: make(places, maxBatches), waitingBatches: make(places, maxBatches+maxWaitingBatches),
	}
}

// close is for when no primary listens any more.
func (a *directAPI) close() {
	a.stop()
	a.running.Wait()
}

// directListener takes the direct gets for one primary's streams. It implements engine.Listener.
type directListener struct {
	*queueSubscriptions
	api     *directAPI
	primary *engine.Primary
}

func (a *directAPI) listen(primary *engine.Primary) engine.Listener {
	inbox := make(chan *nats.Msg, inboxLength)
	l := &directListener{queueSubscriptions: newQueueSubscriptions(a.config.Conn, inbox, a.subjects), api: a, primary: primary}
	primary.Go(l.run)
	return l
}

func (a *directAPI) subjects(q *catalog.Listing) []string {
	if q.Stream == nil || !q.Stream.AllowDirect {
		return nil
	}
	return a.root.subjects(directVerb+q.Name, directVerb+q.Name+".>")
}

func (l *directListener) run(ctx context.Context) {
	valve := l.api.config.Valve
	defer valve.Watch(l.inbox)()
	for {
		select {
		case m := <-l.inbox:
			if m.Reply != "" && l.api.replies.admits(m) {
				l.take(m)
			}
			if len(l.inbox) == 0 {
				valve.Ease()
			}
		case <-ctx.Done():
			return
		}
	}
}

// Close implements engine.Listener.
func (l *directListener) Close() {
	l.queueSubscriptions.Close()
	l.conn.FlushFor(flushPatience)
	for {
		select {
		case m := <-l.inbox:
			if m.Reply != "" && l.api.replies.admits(m) {
				l.api.refuse(m.Reply, statusNoResponder)
			}
		default:
			return
		}
	}
}

func (l *directListener) take(m *nats.Msg) {
	a, to := l.api, m.Reply
	name, subject, _ := strings.Cut(strings.TrimPrefix(a.root.cut(m.Subject), directVerb), ".")
	asked, refused := parseDirectGet(subject, m.Header, m.Data)
	switch q := l.find(name); {
	case q == nil:
		a.refuse(to, statusNoResponder)
	case refused != "":
		a.refuse(to, refused)
	case asked.isBatch():
		l.startBatch(q, asked, to)
	default:
		bare := asked.NoHeaders
		l.primary.Get(q, asked.get(), func(found engine.Found, err error) { a.answerOne(q.Name, to, bare, found, err) })
	}
}

// parseDirectGet reads a request, or says why it is refused. The subject is what follows the
// stream's name in the request's own, and asks for that subject's last message.
func parseDirectGet(subject string, header nats.Header, body []byte) (asked getRequest, refused status) {
	switch {
	case needsHigherLevel(header):
		return asked, statusLevel
	case len(body) > maxRequestBytes || decode(body, &asked) != nil:
		return asked, statusMalformed
	case subject != "" && !asked.isEmpty():
		return asked, statusBadRequest
	case subject != "":
		asked.LastFor = subject
	case asked.isEmpty():
		return asked, statusEmpty
	}
	if asked.conflicts() {
		return asked, statusBadRequest
	}
	return asked, ""
}

func (a *directAPI) answerOne(stream, to string, bare bool, found engine.Found, err error) {
	if err != nil || len(found.List) == 0 {
		a.refuse(to, statusOf(err, statusNotFound))
		return
	}
	m := &found.List[0]
	reply := leaf.Message{Body: m.Body}
	if !bare {
		var room [512]byte
		reply.Header = append(a.appendHeader(room[:0], stream, m), lineEnd...)
	}
	// Waiting for the leaf here holds back the next gets, whose replies would otherwise pile up.
	batch := a.config.Leaf.Batch(to)
	a.noteSent(to, errors.Join(batch.Add(reply), batch.Send()))
}

func (a *directAPI) refuse(to string, why status) {
	if a.config.Leaf.Post(to, leaf.Message{Header: []byte("NATS/1.0 " + why + lineEnd + lineEnd)}) != nil {
		a.replies.dropped.Add(1)
	}
}

func (a *directAPI) noteSent(to string, err error) {
	switch {
	case errors.Is(err, leaf.ErrTooLarge):
		a.refuse(to, statusTooLarge)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		a.refuse(to, statusTimeout) // the end of a batch would pass a part off as all that was asked for
	case err != nil:
		a.replies.dropped.Add(1)
	}
}

// statusOf words the engine's error. With none, it returns nothingFound.
func statusOf(err error, nothingFound status) status {
	if err == nil {
		return nothingFound
	}
	switch reason, _ := errors.AsType[refusal.Reason](err); reason {
	case refusal.NoQueue, refusal.NotPrimary, refusal.Unavailable:
		return statusNoResponder
	case refusal.BadRequest:
		return statusBadRequest
	case refusal.Limit:
		return statusTooMany
	case refusal.Busy:
		return statusBusy
	default:
		return status("500 " + strings.Join(strings.Fields(err.Error()), " "))
	}
}
