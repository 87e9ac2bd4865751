package wire

import (
	"cmp"
	"errors"
	"strings"

	"github.com/holdfast/holdfast/internal/refusal"
)

// codes has the protocol's code for each of the engine's reasons.
var codes = map[refusal.Reason]Code{
	refusal.BadRequest:       CodeBadRequest,
	refusal.BadName:          CodeBadName,
	refusal.BadHeader:        CodeBadHeader,
	refusal.BadSettings:      CodeBadSettings,
	refusal.SubjectOverlap:   CodeSubjectOverlap,
	refusal.TooLarge:         CodeTooLarge,
	refusal.UnknownOperation: CodeUnknownOperation,
	refusal.NoQueue:          CodeNoQueue,
	refusal.NoGroup:          CodeNoGroup,
	refusal.NoPartition:      CodeNoPartition,
	refusal.QueueExists:      CodeQueueExists,
	refusal.GroupExists:      CodeGroupExists,
	refusal.QueueFull:        CodeQueueFull,
	refusal.Limit:            CodeLimit,
	refusal.Conflict:         CodeConflict,
	refusal.OutOfOrder:       CodeOutOfOrder,
	refusal.EarlierRefused:   CodeEarlierRefused,
	refusal.Busy:             CodeBusy,
	refusal.NoRoom:           CodeNoRoom,
	refusal.NotPrimary:       CodeNotPrimary,
	refusal.Unavailable:      CodeUnavailable,
	refusal.Damaged:          CodeDamaged,
	refusal.OutcomeUnknown:   CodeOutcomeUnknown,
	refusal.Internal:         CodeInternal,
}

// CodeOf returns the code for one of the engine's reasons.
func CodeOf(reason refusal.Reason) Code { return cmp.Or(codes[reason], CodeInternal) }

// ErrorOf gives an error, which is not nil, its place in the protocol.
func ErrorOf(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return Errorf(CodeOf(refused.Reason), "%s", refused.Text)
	}
	return Errorf(CodeInternal, "%v", err)
}

// Refusal undoes ErrorOf. A code that only this protocol has becomes refusal.BadRequest.
func (e *Error) Refusal() *refusal.Error {
	text := strings.TrimPrefix(e.Description, e.Code.Error()+": ")
	for reason, code := range codes {
		if code == e.Code {
			return reason.Errorf("%s", text)
		}
	}
	return refusal.BadRequest.Errorf("%s", text)
}
