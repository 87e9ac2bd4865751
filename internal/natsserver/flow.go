package natsserver

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// limits says how much may wait in the server, in bytes. Its owner sets them once.
type limits struct {
	// Heavy publishers wait while more than own is on its way to the node's queues, and all
	// do above ownHard. Above ownShared, those of other nodes wait too.
	own, ownShared, ownHard int
	// Deliveries wait while more than route is on its way to their consumer's node. Heavy
	// publishers wait above routeHard, well before the route's pings would be too late. At twice
	// that, all large deliveries do.
	route, routeHard int
	// Deliveries wait while more than client is on its way to their consumer. Above clientHard
	// it is disconnected.
	client, clientHard int
	// These are for all clients together. Above crowded, a client may have only leastBacklog.
	// Above full, large deliveries wait, and clients that have stopped reading are disconnected.
	// Above overfull, so are those that read least recently.
	crowded, full, overfull int
}

var defaultLimits = limits{
	own: 4 << 20, ownShared: 8 << 20, ownHard: 64 << 20,
	route: 1 << 20, routeHard: 16 << 20,
	client: 4 << 20, clientHard: server.MAX_PENDING_SIZE,
	crowded: 64 << 20, full: 192 << 20, overfull: 320 << 20,
}

// ampleMemory is the least limit on the process's memory that has room for defaultLimits.
const ampleMemory = 768 << 20

// within lowers the limits for all clients together in proportion to a smaller limit on memory.
func (l limits) within(memory int64) limits {
	share := float64(min(max(memory, ampleMemory/8), ampleMemory)) / ampleMemory
	for _, limit := range []*int{&l.crowded, &l.full, &l.overfull} {
		*limit = int(float64(*limit) * share)
	}
	return l
}

const (
	// serverMaxPending is NATS's own limit for a connection. It cannot tell the node's from a
	// client's, so it is put out of reach, and flow applies clientHard instead.
	serverMaxPending = 512 << 20
	// leastBacklog is how much can wait for a client without its being behind.
	leastBacklog = 32 << 10
	// stoppedAfter is how long a client that is behind must read nothing to count as stopped.
	stoppedAfter = time.Second

	// The pause between looks grows from shortestPause to longestPause while something waits
	// and nothing moves. With no backlog it is idlePause, unless the meter asks for a look.
	shortestPause, longestPause, idlePause = time.Millisecond, 8 * time.Millisecond, 100 * time.Millisecond
	// lookCost is about how long a look takes for each connection.
	lookCost = 2 * time.Microsecond
)

// flow bounds the memory that the server holds for its connections. NATS itself hardly slows a
// publisher: it buffers for each subscriber until it cuts that one off, and for a route without
// limit. So flow looks at the backlogs, after every stride of traffic, and slows whoever adds to
// one: publishers at the gate, and deliveries at their outlets.
type flow struct {
	server *server.Server
	log    *logAdapter
	limits limits

	meter   *meter
	gate    *gate
	outlets *outlets
	notices notices
	// clients is nil if the server does its own listening.
	clients *clientListener

	// These belong to run. behind has the clients with more than leastBacklog.
	behind                 map[uint64]progress
	routedHere, routedAway int64
	intake                 intake

	stop    context.CancelFunc
	running sync.WaitGroup
}

// progress says how much a client has read, and when it last read any.
type progress struct {
	read int64
	at   time.Time
}

// newFlow takes max_pending over from the options, and adds a place for the connection that
// exchanges notices.
func newFlow(options *server.Options, limits limits) *flow {
	if options.Cluster.Port != 0 && options.MaxConn > 0 {
		options.MaxConn++
	}
	limits.clientHard = cmp.Or(int(options.MaxPending), limits.clientHard)
	options.MaxPending = int64(max(serverMaxPending, limits.clientHard))
	m := newMeter()
	return &flow{limits: limits, meter: m, gate: newGate(m), outlets: newOutlets(), stop: func() {}}
}

// Reserve returns nil if there is room for so many bytes on the way to a subject's subscriber,
// and otherwise a channel that is closed when that may have changed. It never blocks.
func (s *Server) Reserve(subject string, bytes int) <-chan struct{} {
	return s.flow.outlets.reserve(subject, bytes)
}

// Published counts bytes that the node has published. It may wait a moment, until the server's
// backlogs have been looked at.
func (s *Server) Published(bytes int) {
	s.flow.meter.add(bytes)
	s.flow.meter.await(s.flow.meter.current)
}

func (f *flow) start() {
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.running.Go(func() { f.run(ctx) })
}

// close lets everything pass from now on.
func (f *flow) close() {
	f.stop()
	f.meter.close()
	f.running.Wait()
	f.notices.close()
	f.outlets.clear()
}

func (f *flow) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for pause := shortestPause; ; {
		select {
		case <-f.meter.due:
			pause = shortestPause
		case <-timer.C:
			pause = min(2*pause, longestPause)
		case <-ctx.Done():
			return
		}
		seen := f.meter.unseen.Load()
		connections, busy := f.look(time.Now())
		f.meter.looked(seen, f.intake.scale(strideFor(connections)))
		if cost := time.Duration(connections) * lookCost; busy {
			timer.Reset(max(pause, 5*cost))
		} else {
			timer.Reset(max(idlePause, 100*cost))
		}
	}
}

// backlogs is what waits in the server at one moment.
type backlogs struct {
	// own is the most that waits for a connection of the node's queues.
	own int
	// account is the queues'.
	account string
	// clients has those that are not in this process, and total is their sum.
	clients []*server.ConnInfo
	total   int
	// routes has those that carry the queues' account.
	routes []*server.RouteInfo
}

func (f *flow) measure() (b backlogs) {
	// These fail only for options that are not used here.
	connections, _ := f.server.Connz(&server.ConnzOptions{Username: true, Limit: f.server.NumClients() + 1024})
	routes, _ := f.server.Routez(nil)
	for _, c := range connections.Conns {
		switch {
		case c.Port != 0:
			b.clients, b.total = append(b.clients, c), b.total+c.Pending
		case c.AuthorizedUser != "" && c.Account != controlAccount && c.Account != bulkAccount:
			b.own, b.account = max(b.own, c.Pending), c.Account
		}
	}
	b.routes = slices.DeleteFunc(routes.Routes, func(r *server.RouteInfo) bool { return r.Account != "" })
	return b
}

// look acts on the backlogs. It reports whether it should be called again soon.
func (f *flow) look(now time.Time) (connections int, busy bool) {
	b := f.measure()
	f.disconnectSlowest(&b, now)

	clientLimit := f.limits.client
	if b.total > f.limits.crowded {
		clientLimit = leastBacklog
	}
	var readings []reading
	for _, c := range b.clients {
		if c.Account == b.account {
			readings = append(readings, reading{outletID{connection: c.Cid}, c.Pending, clientLimit, c.OutBytes, int(c.NumSubs)})
		}
	}
	var routed, away int64
	slowestRoute := 0
	for _, r := range b.routes {
		readings = append(readings, reading{outletID{connection: r.Rid, route: true}, r.Pending, f.limits.route, r.OutBytes, int(r.NumSubs)})
		routed, away, slowestRoute = routed+r.InBytes, away+r.OutBytes, max(slowestRoute, r.Pending)
	}
	peers := f.notices.current(now)
	// A route's new inboxes are not paced until they are listed, which for many subjects is seldom.
	full := b.total > f.limits.full || slowestRoute > 2*f.limits.routeHard
	paced := f.outlets.update(readings, peers, full, f.subjectsOf, now)
	f.notices.tell(notice{Behind: b.own > f.intake.scale(f.limits.ownShared), Subjects: f.outlets.clientsBehind()}, away-f.routedAway > usualStride/4, now)

	position, ownBehind := gateOpen, f.intake.behind(b.own, f.limits.own, now)
	switch {
	case b.own > f.limits.ownHard:
		position = gateShut
	case ownBehind, slowestRoute > f.limits.routeHard, slices.ContainsFunc(peers, func(n *notice) bool { return n.Behind }):
		position = gateLightOnly
	}
	f.gate.set(position)

	// What comes by a route passes no meter.
	arriving := routed-f.routedHere > leastBacklog
	f.routedHere, f.routedAway = routed, away
	return len(b.clients), paced || arriving || position != gateOpen
}

// subjectsOf lists what a connection subscribes to.
func (f *flow) subjectsOf(id outletID) []string {
	if id.route {
		routes, _ := f.server.Routez(&server.RoutezOptions{Subscriptions: true}) // as in measure
		for _, r := range routes.Routes {
			if r.Rid == id.connection {
				return r.Subs
			}
		}
		return nil
	}
	found, _ := f.server.Connz(&server.ConnzOptions{CID: id.connection, Subscriptions: true}) // as in measure
	if len(found.Conns) == 0 {
		return nil
	}
	return found.Conns[0].Subs
}

// disconnectSlowest enforces the limits that waiting cannot: replies and other publishers'
// messages are not paced.
func (f *flow) disconnectSlowest(b *backlogs, now time.Time) {
	var behind []*server.ConnInfo
	progresses := map[uint64]progress{}
	for _, c := range b.clients {
		if c.Pending <= leastBacklog {
			continue
		}
		p, known := f.behind[c.Cid]
		if read := c.OutBytes - int64(c.Pending); !known || read > p.read {
			p = progress{read, now}
		}
		behind, progresses[c.Cid] = append(behind, c), p
	}
	f.behind = progresses
	slices.SortFunc(behind, func(a, b *server.ConnInfo) int {
		return cmp.Or(progresses[a.Cid].at.Compare(progresses[b.Cid].at), cmp.Compare(b.Pending, a.Pending))
	})
	for _, c := range behind {
		stopped := now.Sub(progresses[c.Cid].at) > stoppedAfter
		if c.Pending > f.limits.clientHard || b.total > f.limits.overfull || b.total > f.limits.full && stopped {
			f.log.Warnf("disconnected the client at %s, a slow consumer: %d bytes waited for it, and %d for all clients", addressOf(c), c.Pending, b.total)
			_ = f.server.DisconnectClientByID(c.Cid) // it may have gone by itself
			// NATS would keep the backlog until its write had timed out.
			f.clients.abort(addressOf(c))
			b.total -= c.Pending
		}
	}
}
