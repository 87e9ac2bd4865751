package request

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// PermissionWatch notices when NATS's permissions refuse a subject. NATS says so to the
// connection and not to the request, which would otherwise just time out.
type PermissionWatch struct {
	conn *nats.Conn
	// earlier is the connection's last error from before the watch began.
	earlier error
}

// WatchPermissions starts to watch a connection.
func WatchPermissions(conn *nats.Conn) PermissionWatch {
	return PermissionWatch{conn, conn.LastError()}
}

// Check returns an error if NATS has since refused one of the subjects.
func (w PermissionWatch) Check(subjects ...string) error {
	err := w.conn.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, w.earlier) {
		return nil
	}
	for _, subject := range subjects {
		switch text := err.Error(); {
		case strings.Contains(text, "Subscription to "+strconv.Quote(subject)):
			return fmt.Errorf("%w; this user may not receive replies there, so give the inbox prefix that it may use: "+
				"--inbox-prefix for a command, or nats.CustomInboxPrefix in Go", err)
		case strings.Contains(text, strconv.Quote(subject)):
			return fmt.Errorf("%w; connect as a user that has this permission", err)
		}
	}
	return nil
}
