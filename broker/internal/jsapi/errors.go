package jsapi

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/refusal"
)

// errLevel1 has the code by which clients know that there is no JetStream.
var errLevel1 = apiErrorf(server.JSNotEnabledErr,
	"the JetStream API needs feature level 2, and the cluster is at level 1; see holdfast status")

// apiErrorf returns an error with the codes of one of JetStream's, and a description of its own.
func apiErrorf(id server.ErrorIdentifier, format string, args ...any) *server.ApiError {
	e := *server.ApiErrors[id]
	e.Description = fmt.Sprintf(format, args...)
	return &e
}

// apiError words any error as JetStream would. Where programs compare an error's description,
// that is JetStream's. Otherwise it is the engine's, which says more.
func apiError(err error) *server.ApiError {
	if known, ok := errors.AsType[*server.ApiError](err); ok {
		return known
	}
	reason, _ := errors.AsType[refusal.Reason](err)
	id := server.JSStreamGeneralErrorF
	switch reason {
	case refusal.NoQueue:
		return server.NewJSStreamNotFoundError()
	case refusal.NoGroup:
		return server.NewJSConsumerNotFoundError()
	case refusal.QueueExists:
		return server.NewJSStreamNameExistError()
	case refusal.GroupExists:
		return server.NewJSConsumerAlreadyExistsError()
	case refusal.SubjectOverlap:
		return server.NewJSStreamSubjectOverlapError()
	case refusal.BadSettings:
		id = server.JSStreamInvalidConfigF
	case refusal.BadRequest, refusal.BadName, refusal.BadHeader, refusal.TooLarge, refusal.UnknownOperation:
		id = server.JSBadRequestErr
	case refusal.Limit:
		id = server.JSAccountResourcesExceededErr
	case refusal.Busy:
		id = server.JSStreamTooManyRequests
	case refusal.NoRoom:
		id = server.JSInsufficientResourcesErr
	case refusal.NotPrimary, refusal.Unavailable, refusal.Damaged, refusal.OutcomeUnknown:
		id = server.JSClusterNotAvailErr
	}
	return apiErrorf(id, "%v", err)
}
