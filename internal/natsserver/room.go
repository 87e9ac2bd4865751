package natsserver

import (
	"cmp"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// ownConnections is how many a node of a cluster has to its own server. They use no file descriptor.
	ownConnections = 4
	// refusalSockets is how many sockets beyond their share clients may have, in order to be refused.
	refusalSockets = 8
	// A connection that needs room again within this time has lost its place to a client.
	contestedWithin = 5 * time.Second
	// maxDisconnects is how many clients are disconnected at once.
	maxDisconnects = 256
)

// connectionLimit returns the max_connections in force: the configured one, or zero for none,
// lowered so that clients cannot take more than their share of file descriptors.
func connectionLimit(configured, descriptors int) int {
	return min(cmp.Or(configured, server.DEFAULT_MAX_CONNECTIONS), descriptors+ownConnections)
}

// sockets has a token for each client's socket. NATS refuses a client only after accepting it, and
// would accept a burst faster than it refuses. At the bound the next waits in the kernel's backlog.
type sockets chan struct{}

// accept returns a connection, and a function to call once or more when that has closed.
func (s sockets) accept(listener *net.TCPListener) (conn *net.TCPConn, closed func(), err error) {
	s <- struct{}{}
	conn, err = listener.AcceptTCP()
	if err != nil {
		<-s
		return nil, nil, err
	}
	return conn, sync.OnceFunc(func() { <-s }), nil
}

// ownDialer makes one of the node's own connections, each time that nats.go needs it. NATS counts
// those toward max_connections and keeps no place for them, so if clients have filled it, the one
// that has been idle longest is disconnected.
type ownDialer struct {
	server *Server
	// account is nil if clients cannot fill it before they fill the server.
	account *server.Account

	mu sync.Mutex
	// disconnected is how many clients were, when room was last made at madeRoom.
	disconnected int
	madeRoom     time.Time
}

// InProcessConn implements nats.InProcessConnProvider.
func (d *ownDialer) InProcessConn() (net.Conn, error) {
	switch inner := d.server.server; {
	case d.account != nil && d.account.MaxTotalConnectionsReached():
		d.makeRoom(d.account.Name)
	case inner.NumClients() >= d.server.maxConnections:
		d.makeRoom("")
	}
	return d.server.server.InProcessConn()
}

// makeRoom disconnects clients of an account, or with "" of any. Other clients may take
// their places first, so it disconnects twice as many each time.
func (d *ownDialer) makeRoom(account string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.madeRoom) > contestedWithin {
		d.disconnected = 0
	}
	wanted, inner := min(max(2*d.disconnected, 1), maxDisconnects), d.server.server
	d.disconnected, d.madeRoom = 0, time.Now()
	clients, err := inner.Connz(&server.ConnzOptions{Sort: server.ByIdle, Account: account, Limit: 2 * maxDisconnects})
	if err != nil {
		return // only for bad options
	}
	for _, client := range clients.Conns {
		// A connection with no address is inside this process.
		if d.disconnected < wanted && client.IP != "" && inner.DisconnectClientByID(client.Cid) == nil {
			d.disconnected++
		}
	}
	if d.disconnected > 0 {
		d.server.log.Warnf("max_connections is reached, so the node disconnected its idlest clients to make its own connection: %d", d.disconnected)
	}
}
