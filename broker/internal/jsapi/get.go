package jsapi

import (
	"context"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// A block of NATS headers is headerStart, a line for each value, and an empty line.
const (
	headerStart = "NATS/1.0\r\n"
	lineEnd     = "\r\n"
)

// getRequest is a request for messages, whether to the API or as a direct get.
type getRequest server.JSApiMsgGetRequest

func (g *getRequest) isEmpty() bool {
	return g.Seq == 0 && g.LastFor == "" && g.NextFor == "" && len(g.MultiLastFor) == 0 && g.StartTime == nil
}

// conflicts reports whether two fields cannot both be honoured.
func (g *getRequest) conflicts() bool {
	hasStart, multi := g.Seq > 0 || g.StartTime != nil, len(g.MultiLastFor) > 0
	return g.Seq > 0 && g.StartTime != nil ||
		g.LastFor != "" && (hasStart || g.NextFor != "" || g.Batch > 0 || multi) ||
		multi && (g.NextFor != "" || g.StartTime != nil) ||
		!multi && (g.UpToSeq > 0 || g.UpToTime != nil) ||
		g.UpToSeq > 0 && g.UpToTime != nil ||
		g.Batch < 0 || g.MaxBytes < 0
}

// isBatch reports whether the answer is a series of messages and then an end.
func (g *getRequest) isBatch() bool { return g.Batch > 0 || len(g.MultiLastFor) > 0 }

// get converts a request that is not empty and has no conflict.
func (g *getRequest) get() engine.Get {
	get := engine.Get{Kind: engine.GetNext, Seq: queue.Seq(g.Seq), Subjects: patterns(g.NextFor), Limit: g.Batch, CountPending: g.Batch > 0}
	if g.StartTime != nil {
		get.Time = engine.PointAt(*g.StartTime).Time
	}
	switch {
	case len(g.MultiLastFor) > 0:
		get.Kind, get.Subjects, get.UpTo.Seq = engine.GetLastOfEach, g.MultiLastFor, queue.Seq(g.UpToSeq)
		if g.UpToTime != nil {
			get.UpTo = engine.PointAt(*g.UpToTime)
		}
	case g.LastFor != "":
		get.Kind, get.Subjects = engine.GetLast, patterns(g.LastFor)
	case g.Seq > 0 && g.NextFor == "" && g.Batch == 0:
		get.Kind = engine.GetSeq
	}
	return get
}

// subjectOf returns the subject that a message of the named queue counts as having.
func subjectOf(prefix wire.Prefix, name string, m *engine.Message) string {
	if len(m.Subject) == 0 {
		return prefix.Put(name)
	}
	return string(m.Subject)
}

// messageTimeLayout keeps the zeros that end a fraction. One time in ten would otherwise have fewer
// than six digits there, which Python before 3.11 cannot parse.
const messageTimeLayout = "2006-01-02T15:04:05.000000000Z07:00"

type gotMessage struct {
	Message storedMessage `json:"message"`
}

type storedMessage struct {
	Subject string    `json:"subject"`
	Seq     queue.Seq `json:"seq"`
	Header  []byte    `json:"hdrs,omitempty"`
	Body    []byte    `json:"data,omitempty"`
	Time    string    `json:"time"`
}

func (a *streamAPI) getMessage(ctx context.Context, r request, asked getRequest) (gotMessage, error) {
	if asked.isEmpty() || asked.conflicts() || asked.isBatch() || asked.MaxBytes > 0 {
		return gotMessage{}, server.NewJSBadRequestError()
	}
	found, err := a.engine.Get(ctx, r.stream, asked.get())
	if err != nil {
		return gotMessage{}, err
	}
	if len(found.List) == 0 {
		return gotMessage{}, server.NewJSNoMessageFoundError()
	}
	m := &found.List[0]
	stored := storedMessage{Subject: subjectOf(a.prefix, r.stream, m), Seq: m.Seq, Body: m.Body, Time: m.Time.Time().Format(messageTimeLayout)}
	if len(m.Headers) > 0 && !asked.NoHeaders {
		stored.Header = append(wire.Headers(m.Headers).AppendLines([]byte(headerStart), nil), lineEnd...)
	}
	return gotMessage{stored}, nil
}
