package cli

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// reconnects keeps a connection trying through an outage of any length. If the credentials or
// certificates are refused, it tries only for so long: time enough for their files to be changed.
type reconnects struct {
	patience time.Duration

	mu sync.Mutex
	// refused is the latest refusal since the connection was lost, and since is when the first came.
	refused error
	since   time.Time
}

func (r *reconnects) options() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.CustomReconnectDelay(r.delay),
		nats.ReconnectErrHandler(r.failed), nats.ReconnectHandler(r.succeeded),
	}
}

// delay is longer after a refusal, since each try costs the server a handshake and a line of its log.
func (r *reconnects) delay(int) time.Duration {
	if r.refusal() != nil {
		return 250*time.Millisecond + rand.N(250*time.Millisecond)
	}
	return 50*time.Millisecond + rand.N(50*time.Millisecond)
}

func (r *reconnects) failed(conn *nats.Conn, err error) {
	if !refusedUser(err) && !refusedTLS(err) {
		return
	}
	r.mu.Lock()
	if r.refused == nil {
		r.since = time.Now()
	}
	r.refused = err
	over := time.Since(r.since) >= r.patience
	r.mu.Unlock()
	if over && !conn.IsConnected() {
		conn.Close()
	}
}

func (r *reconnects) succeeded(*nats.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refused = nil
}

// refusal is nil unless the connection is down and has been refused.
func (r *reconnects) refusal() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refused
}

// refusedUser goes by the text, which is all that nats.go keeps of some of the server's errors.
func refusedUser(err error) bool {
	text := strings.ToLower(err.Error())
	return (strings.Contains(text, "authorization") || strings.Contains(text, "authentication")) && !strings.Contains(text, "timeout")
}

// refusedTLS is false of a handshake that was only cut short.
func refusedTLS(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unreadable := errors.AsType[*fs.PathError](err)
	failed, _ := errors.AsType[*net.OpError](err)
	return untrusted || unreadable || failed != nil && failed.Op == "remote error" || errors.Is(err, nats.ErrSecureConnWanted) ||
		strings.Contains(err.Error(), "certificate") // nats.go's words for a file that it cannot parse
}
