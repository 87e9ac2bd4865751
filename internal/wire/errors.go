package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Code is the stable number of one reason for an error. It is an error itself,
// so errors.Is(err, CodeBusy) works.
type Code uint16

// The codes. New ones go at the end; none is ever renumbered.
const (
	CodeBadRequest Code = 20000 + iota
	CodeBadName
	CodeNoQueue
	CodeBusy
	CodeNoGroup
	CodeQueueExists
	CodeGroupExists
	CodeBadSettings
	CodeSubjectOverlap
	CodeTooLarge
	CodeBadHeader
	CodeWrongQueue
	CodeQueueFull
	CodeNoRoom
	CodeNotPrimary
	CodeOutcomeUnknown
	CodeUnavailable
	CodeLimit
	CodeConflict
	CodeOutOfOrder
	CodeEarlierRefused
	CodeUnknownVersion
	CodeUnknownOperation
	CodeNoNode
	CodeNoPartition
	CodeUnsafe
	CodeDamaged
	CodeInternal
	CodeNotFound
)

var reasons = map[Code]struct {
	name   string
	status int
}{
	CodeBadRequest:       {"bad_request", 400},
	CodeBadName:          {"bad_name", 400},
	CodeNoQueue:          {"no_queue", 404},
	CodeBusy:             {"busy", 503},
	CodeNoGroup:          {"no_group", 404},
	CodeQueueExists:      {"queue_exists", 409},
	CodeGroupExists:      {"group_exists", 409},
	CodeBadSettings:      {"bad_settings", 400},
	CodeSubjectOverlap:   {"subject_overlap", 409},
	CodeTooLarge:         {"too_large", 413},
	CodeBadHeader:        {"bad_header", 400},
	CodeWrongQueue:       {"wrong_queue", 400},
	CodeQueueFull:        {"queue_full", 429},
	CodeNoRoom:           {"no_room", 507},
	CodeNotPrimary:       {"not_primary", 503},
	CodeOutcomeUnknown:   {"outcome_unknown", 504},
	CodeUnavailable:      {"unavailable", 503},
	CodeLimit:            {"limit", 429},
	CodeConflict:         {"conflict", 409},
	CodeOutOfOrder:       {"out_of_order", 409},
	CodeEarlierRefused:   {"earlier_refused", 424},
	CodeUnknownVersion:   {"unknown_version", 400},
	CodeUnknownOperation: {"unknown_operation", 404},
	CodeNoNode:           {"no_node", 404},
	CodeNoPartition:      {"no_partition", 404},
	CodeUnsafe:           {"unsafe", 409},
	CodeDamaged:          {"damaged", 503},
	CodeInternal:         {"internal", 500},
	CodeNotFound:         {"not_found", 404},
}

// Error returns the reason's name.
func (c Code) Error() string {
	if reason, ok := reasons[c]; ok {
		return reason.name
	}
	return fmt.Sprintf("error_%d", uint16(c))
}

// Status returns the HTTP-like class. After a 4xx nothing was stored.
func (c Code) Status() int {
	if reason, ok := reasons[c]; ok {
		return reason.status
	}
	return 500
}

// Error is the content of an error reply.
type Error struct {
	Status      int    `json:"code"`
	Code        Code   `json:"err_code"`
	Description string `json:"description"`
}

// Errorf makes an Error. The text says what happened and what to do; the
// reason's name is put before it.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Status: code.Status(), Code: code, Description: code.Error() + ": " + fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Description }

// Unwrap returns the Code.
func (e *Error) Unwrap() error { return e.Code }

type errorReply struct {
	Error *Error `json:"error"`
}

// ErrorReply encodes err as a reply.
func ErrorReply(err error) []byte { return Encode(errorReply{ErrorOf(err)}) }

// ReplyError returns the *Error that reply holds, or nil if it is no error reply.
func ReplyError(reply []byte) error {
	var decoded errorReply
	if !bytes.HasPrefix(reply, []byte(`{"error"`)) || json.Unmarshal(reply, &decoded) != nil || decoded.Error == nil {
		return nil
	}
	return decoded.Error
}
