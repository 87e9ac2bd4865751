package importer

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// Messages are read with STREAM.MSG.GET, many at once. A consumer would be faster, but a work
// queue allows no second one, and on an interest stream one would change what the source keeps.

const (
	// maxGets is how many requests are on their way at once, and getBytes about how much their replies hold.
	maxGets  = 128
	getBytes = 8 << 20
)

type getRequest struct {
	Seq uint64 `json:"seq"`
	// Next, if set, asks for the first message from Seq on.
	Next string `json:"next_by_subj,omitempty"`
}

// get returns a message whose Seq is zero if there is none.
func (a api) get(ctx context.Context, stream string, asked getRequest) (wire.ImportedMessage, error) {
	reply, err := ask[struct {
		response
		Message struct {
			Seq     uint64    `json:"seq"`
			Time    time.Time `json:"time"`
			Subject string    `json:"subject"`
			Headers []byte    `json:"hdrs"`
			Body    []byte    `json:"data"`
		} `json:"message"`
	}](ctx, a, "STREAM.MSG.GET."+stream, asked)
	if hasCode(err, codeNoMessage) {
		return wire.ImportedMessage{}, nil
	}
	m := reply.Message
	return wire.ImportedMessage{Seq: m.Seq, Time: m.Time.UnixNano(), Subject: []byte(m.Subject), Headers: parseHeaders(m.Headers), Body: m.Body}, err
}

// parseHeaders keeps their order. It leaves out those that no put keeps: the headers of Holdfast's
// own deliveries, and NATS's for tracing.
func parseHeaders(block []byte) (headers wire.Headers) {
	_, block, _ = bytes.Cut(block, []byte("\r\n"))
	for line := range bytes.SplitSeq(block, []byte("\r\n")) {
		if name, value, found := bytes.Cut(line, []byte(":")); found && !wire.IsDeliveryHeader(string(name)) {
			headers = headers.Add(string(name), string(bytes.TrimLeft(value, " \t")))
		}
	}
	return headers.WithoutTracing()
}

// scan calls each with a stream's messages after one seq and through another, in order.
func (a api) scan(ctx context.Context, stream string, after, through uint64, each func(wire.ImportedMessage) error) error {
	for width := uint64(1); after < through; {
		window, err := a.getWindow(ctx, stream, after+1, min(width, through-after))
		if err != nil {
			return err
		}
		var found, largest uint64
		for _, m := range window {
			if m.Seq == 0 || m.Seq > through {
				continue
			}
			found, largest = found+1, max(largest, uint64(len(m.Headers)+len(m.Body)))
			if err := each(m); err != nil {
				return err
			}
		}
		last := window[len(window)-1].Seq
		if last == 0 {
			return nil
		}
		// Among many gaps most requests for a seq would find nothing.
		if last >= after+2*uint64(len(window)) {
			found--
		}
		after, width = max(last, after+1), max(min(2*found, maxGets, getBytes/(largest+1)), 1)
	}
	return nil
}

// getWindow asks for each of some neighbouring seqs. For the last it takes the next message
// there is, and so passes a gap of any length.
func (a api) getWindow(ctx context.Context, stream string, first, count uint64) ([]wire.ImportedMessage, error) {
	window, errs := make([]wire.ImportedMessage, count), make([]error, count)
	var asking sync.WaitGroup
	for i := range count {
		asked := getRequest{Seq: first + i}
		if i == count-1 {
			asked.Next = ">"
		}
		asking.Go(func() { window[i], errs[i] = a.get(ctx, stream, asked) })
	}
	asking.Wait()
	return window, cmp.Or(errs...)
}
