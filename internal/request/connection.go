package request

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// limitsPatience is how long AwaitLimits waits.
const limitsPatience = 2 * time.Second

// AwaitLimits returns once a connection knows its real max_payload. An account's or a user's comes
// just after the handshake, and NATS ends a connection that exceeds it.
func AwaitLimits(conn *nats.Conn) {
	if conn.IsConnected() {
		_ = conn.FlushTimeout(limitsPatience) // the first request finds out what is wrong
	}
}

// Closed is the error for a connection that has ended. It is nats.ErrConnectionClosed, with the
// server's reason if there is one: nats.go does not reconnect after an error that it does not know.
func Closed(conn *nats.Conn) error {
	cause := conn.LastError()
	for _, harmless := range []error{nats.ErrPermissionViolation, nats.ErrMaxSubscriptionsExceeded, nats.ErrSlowConsumer} {
		if cause == nil || errors.Is(cause, harmless) {
			return nats.ErrConnectionClosed
		}
	}
	return fmt.Errorf("%w, after this error: %w", nats.ErrConnectionClosed, cause)
}
