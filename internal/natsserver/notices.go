package natsserver

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// noticeSubject is in the control account, where no backlog of the queues delays it.
	noticeSubject = "backlog"
	// A notice is repeated while it says anything, and lapses if it is not.
	noticeRepeat, noticeLife = 50 * time.Millisecond, time.Second
	// maxNotice keeps a notice within the least max_payload. Consumers that do not fit are not
	// paced by other nodes, and are disconnected if they fall too far behind.
	maxNotice = minPayload / 2
)

// notice tells the other nodes of a server's backlogs. NATS never slows a route, so only the
// server at its other end can hold back what would add to them.
type notice struct {
	Server string `json:"server"`
	// Behind is set while too much waits for the node's queues.
	Behind bool `json:"behind,omitempty"`
	// Subjects has the keys of the clients that are behind.
	Subjects []string `json:"subjects,omitempty"`

	at time.Time
}

func (n *notice) empty() bool { return !n.Behind && len(n.Subjects) == 0 }

// notices exchanges notices with the other nodes. The zero value has none to exchange with.
type notices struct {
	mu   sync.Mutex
	conn *nats.Conn
	self string
	// heard has each peer's latest, unless that was empty.
	heard map[string]*notice

	// told belongs to the goroutine that looks.
	told notice
}

// exchangeNotices starts the exchange, if the server has peers.
func (s *Server) exchangeNotices(config Config) error {
	if config.PeerAddress == "" {
		return nil
	}
	conn, err := s.Connect(Control, nats.Name("holdfast "+string(config.Node)+" backlogs"), nats.NoEcho(),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // a notice that is lost is repeated, or lapses
	if err != nil {
		return err
	}
	n := &s.flow.notices
	n.mu.Lock()
	n.conn, n.self, n.heard = conn, s.server.Name(), map[string]*notice{}
	n.mu.Unlock()
	_, err = conn.Subscribe(noticeSubject, func(m *nats.Msg) {
		n.hear(m.Data)
		s.flow.meter.due.Raise()
	})
	return err
}

func (n *notices) hear(text []byte) {
	heard := &notice{at: time.Now()}
	if json.Unmarshal(text, heard) != nil || heard.Server == "" {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if heard.empty() {
		delete(n.heard, heard.Server)
	} else {
		n.heard[heard.Server] = heard
	}
}

// current returns the peers' notices that have not lapsed.
func (n *notices) current(now time.Time) (all []*notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for server, heard := range n.heard {
		if now.Sub(heard.at) > noticeLife {
			delete(n.heard, server)
		} else {
			all = append(all, heard)
		}
	}
	return all
}

// tell sends this server's notice, if it has changed or is due to be repeated. While this server
// is sending much, even an empty one is, as that has the others look at their backlogs.
func (n *notices) tell(own notice, sendingMuch bool, now time.Time) {
	size := 0
	for i, subject := range own.Subjects {
		size += len(subject) + len(`"",`)
		if size > maxNotice {
			own.Subjects = own.Subjects[:i]
			break
		}
	}
	same := own.Behind == n.told.Behind && slices.Equal(own.Subjects, n.told.Subjects)
	if same && (own.empty() && !sendingMuch || now.Sub(n.told.at) < noticeRepeat) {
		return
	}
	n.mu.Lock()
	conn := n.conn
	own.Server, own.at = n.self, now
	n.mu.Unlock()
	n.told = own
	if text, err := json.Marshal(own); err == nil && conn != nil {
		_ = conn.Publish(noticeSubject, text) // it is repeated, or the one before lapses
	}
}

func (n *notices) close() {
	n.mu.Lock()
	conn := n.conn
	n.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}
