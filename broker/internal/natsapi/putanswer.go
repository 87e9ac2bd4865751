package natsapi

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// maxDetails is how many of a batch's outcomes may have a description, which keeps its reply within max_payload.
const maxDetails = 32

// putAnswer says where and how a put is answered.
type putAnswer struct {
	// subject is empty if it is not.
	subject string
	queue   string
	// dialect is JetStream for what is published on a stream's subjects.
	dialect wire.Dialect
}

// refusedPublish is JetStream's answer to a put that it does not store.
type refusedPublish struct {
	Error *server.ApiError `json:"error"`
	Queue string           `json:"stream"`
	Seq   uint64           `json:"seq"`
	// Detail is our own description. It stands apart, since some clients take no new field in the error.
	Detail string `json:"detail"`
}

func (t *putTaker) refuse(answer putAnswer, stored engine.Stored, err error) {
	refused := wire.ErrorOf(err)
	t.refusals.add(refused.Code, 1)
	if answer.subject == "" {
		return
	}
	// Programs retry on JetStream's codes for a failed expectation, whatever kind of queue they put to.
	theirs := expectationError(stored)
	if theirs == nil && answer.dialect == wire.JetStream {
		theirs = jetStreamError(stored.Refused, refused, err)
	}
	if theirs == nil {
		t.replies.refuse(answer.subject, refused)
		return
	}
	t.replies.send(answer.subject, wire.Encode(refusedPublish{Error: theirs, Queue: answer.queue, Detail: refused.Description}))
}

func expectationError(stored engine.Stored) *server.ApiError {
	switch stored.Refused {
	case queue.WrongLastSeq, queue.WrongSubjectSeq:
		return server.NewJSStreamWrongLastSequenceError(uint64(stored.Seq))
	case queue.WrongLastID:
		return server.NewJSStreamWrongLastMsgIDError("") // only its hash is kept
	}
	return nil
}

var jetStreamFaults = map[wire.Fault]server.ErrorIdentifier{
	wire.FaultMessageSize:       server.JSStreamMessageExceedsMaximumErr,
	wire.FaultHeaderSize:        server.JSStreamHeaderExceedsMaximumErr,
	wire.FaultSealed:            server.JSStreamSealedErr,
	wire.FaultTTL:               server.JSMessageTTLInvalidErr,
	wire.FaultTTLOff:            server.JSMessageTTLDisabledErr,
	wire.FaultNoSubjectSeq:      server.JSStreamExpectedLastSeqPerSubjectInvalid,
	wire.FaultSchedulesOff:      server.JSMessageSchedulesDisabledErr,
	wire.FaultSchedule:          server.JSMessageSchedulesPatternInvalidErr,
	wire.FaultTimeZone:          server.JSMessageSchedulesTimeZoneInvalidErr,
	wire.FaultTarget:            server.JSMessageSchedulesTargetInvalidErr,
	wire.FaultSource:            server.JSMessageSchedulesSourceInvalidErr,
	wire.FaultScheduleTTL:       server.JSMessageSchedulesTTLInvalidErr,
	wire.FaultScheduleRollup:    server.JSMessageSchedulesRollupInvalidErr,
	wire.FaultScheduler:         server.JSMessageSchedulesSchedulerInvalidErr,
	wire.FaultCounter:           server.JSMessageIncrDisabledErr,
	wire.FaultAtomicBatch:       server.JSAtomicPublishDisabledErr,
	wire.FaultFastBatch:         server.JSBatchPublishDisabledErr,
	wire.FaultSourcedFromStream: server.JSMessageSourceHdrNotAllowedErr,
}

// A primary that has ended answers with an error, though stock clients publish again only after
// "no responders". That says that nobody took the put, and a successor may have had it too.
var jetStreamCodes = map[wire.Code]server.ErrorIdentifier{
	wire.CodeWrongQueue:  server.JSStreamNotMatchErr,
	wire.CodeNoQueue:     server.JSStreamNotFoundErr,
	wire.CodeBusy:        server.JSStreamTooManyRequests,
	wire.CodeNoRoom:      server.JSInsufficientResourcesErr,
	wire.CodeNotPrimary:  server.JSClusterNotAvailErr,
	wire.CodeUnavailable: server.JSClusterNotAvailErr,
}

// jetStreamError returns nats-server's error for a refusal, or nil if it has none. Our own has the same shape.
func jetStreamError(outcome queue.Outcome, refused *wire.Error, err error) *server.ApiError {
	switch outcome {
	case queue.TooManyMessages:
		return server.NewJSStreamStoreFailedError(server.ErrMaxMsgs)
	case queue.TooManyBytes:
		return server.NewJSStreamStoreFailedError(server.ErrMaxBytes)
	case queue.SubjectFull:
		return server.NewJSStreamStoreFailedError(server.ErrMaxMsgsPerSubject)
	case queue.NotSchedule:
		return server.NewJSMessageSchedulesSchedulerInvalidError()
	case queue.Sealed:
		return server.NewJSStreamSealedError()
	}
	if value, found := errors.AsType[wire.RollupError](err); found {
		return server.NewJSStreamRollupFailedError(fmt.Errorf("rollup value invalid: %.100q", string(value)))
	}
	fault, _ := errors.AsType[wire.Fault](err)
	if fault == wire.FaultRollupOff {
		return server.NewJSStreamRollupFailedError(errors.New("rollup not permitted"))
	}
	if id, found := jetStreamFaults[fault]; found {
		return server.ApiErrors[id]
	}
	if id, found := jetStreamCodes[refused.Code]; found {
		return server.ApiErrors[id]
	}
	return nil
}

// outcomesOf words the result of a batch. Only a client that is known to read them gets details.
func outcomesOf(stored *engine.StoredBatch, name string, detailed bool) []wire.Outcome {
	outcomes, place, details := make([]wire.Outcome, 0, len(stored.Runs)), 0, 0
	for _, run := range stored.Runs {
		end := place + int(run.Count)
		if !run.Outcome.Refused() {
			outcomes = append(outcomes, wire.Outcome{Count: int(run.Count), Seq: uint64(run.Seq), Duplicate: run.Outcome == queue.Duplicate})
			place = end
		}
		for place < end {
			refused := wire.ErrorOf(stored.Why(run, place, name))
			next := wire.Outcome{Count: end - place, Refusal: refused.Code}
			if len(stored.Declined) > 0 {
				next.Count = 1 // each may have a reason of its own
			}
			if detailed && details < maxDetails {
				next.Detail = refused.Description
			}
			before := len(outcomes)
			outcomes, place = wire.AddOutcome(outcomes, next), place+next.Count
			details += len(outcomes) - before
		}
	}
	return outcomes
}
