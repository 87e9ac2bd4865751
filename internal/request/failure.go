package request

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// Failure returns nats.ErrNoResponders or the *wire.Error that a reply stands for, or nil.
func Failure(reply *nats.Msg) error {
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return nats.ErrNoResponders
	}
	return wire.ReplyError(reply.Data)
}

// Passing reports whether err may well go away by itself within moments.
func Passing(err error) bool {
	code, _ := errors.AsType[wire.Code](err)
	switch code {
	case wire.CodeBusy, wire.CodeNotPrimary, wire.CodeOutcomeUnknown, wire.CodeUnavailable, wire.CodeOutOfOrder, wire.CodeDamaged:
		return true
	default:
		return errors.Is(err, nats.ErrNoResponders)
	}
}

// Harmless reports whether the copy of a request that met err is sure to have stored nothing.
func Harmless(err error) bool {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known.Status < 500 || known.Code == wire.CodeBusy || known.Code == wire.CodeNoRoom
	}
	return errors.Is(err, nats.ErrNoResponders)
}

// Pause is the wait before the next try, when trouble has lasted so long. It is
// short at first, so that it adds little to a failover.
func Pause(troubled time.Duration) time.Duration {
	return min(max(troubled/16, 2*time.Millisecond), 500*time.Millisecond)
}

// Silence is the error of a request that has had no reply.
func Silence(subject string) error {
	return wire.Errorf(wire.CodeUnavailable, "nothing came back from %s; 'holdfast status' shows what the cluster is waiting for", subject)
}

// Exhausted is the error of a request that met trouble for as long as it was kept up.
func Exhausted(trouble error, patience time.Duration) error {
	return also{fmt.Errorf("%w (tried for %s)", trouble, wire.Duration(patience)), wire.CodeUnavailable}
}

// Doubt adds to err that the request may have taken effect all the same.
func Doubt(err error) error {
	if errors.Is(err, wire.CodeOutcomeUnknown) {
		return err
	}
	return fmt.Errorf("%w: it may or may not have taken effect: %w", wire.CodeOutcomeUnknown, err)
}

// also is an error that matches a code as well, which its text does not show.
type also struct {
	error
	code wire.Code
}

func (a also) Unwrap() []error { return []error{a.error, a.code} }

// Guard notices when NATS's permissions refuse a subject. NATS says so to the
// connection and not to the request, which would otherwise just time out.
type Guard struct {
	conn *nats.Conn
	// earlier is the connection's last error from before the guard was set.
	earlier error
}

// NewGuard starts to watch a connection.
func NewGuard(conn *nats.Conn) Guard { return Guard{conn, conn.LastError()} }

// Check returns an error if NATS has since refused one of the subjects.
func (g Guard) Check(subjects ...string) error {
	err := g.conn.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, g.earlier) {
		return nil
	}
	for _, subject := range subjects {
		if strings.Contains(err.Error(), strconv.Quote(subject)) {
			return fmt.Errorf("%w; connect as a user that has this permission", err)
		}
	}
	return nil
}
