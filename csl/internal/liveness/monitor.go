// Package liveness tells a node which of its peers are alive, and what they say
// of themselves. Each pair of nodes exchanges one small heartbeat per interval,
// however many partitions and queues there are.
//
// A peer is taken for dead when it says farewell, when the transport finds nobody
// listening for it twice running, or when it has been silent for long enough.
// Silence is counted only in time during which this process was itself running.
//
// Safety never depends on this. It decides only how soon a primary or a ledger leader is
// replaced.
package liveness

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wake"
)

// The defaults of Config.
const (
	DefaultInterval = 50 * time.Millisecond
	DefaultSilence  = 800 * time.Millisecond
)

// Levels is what one run of a node says of feature levels. It never changes in a run.
type Levels struct {
	// Newest is the highest level that its build understands.
	Newest cluster.Level
	// Hold keeps the cluster's level from rising.
	Hold bool
}

// Config describes a Monitor.
type Config struct {
	// Transport carries the heartbeats. The Monitor takes its heartbeat topic and
	// its unreachable hints.
	Transport cluster.Transport
	// Run identifies this start of the process. It must not be zero.
	Run cluster.RunID
	// Levels and Zone are sent in every heartbeat.
	Levels Levels
	Zone   cluster.Zone
	// Interval is the time between heartbeats.
	Interval time.Duration
	// Silence is how long a peer may go unheard and still be alive. It stretches
	// while this process is short of CPU, as its peers then often are too.
	Silence time.Duration
	// Logger hears of heartbeats that cannot be read. The default is slog.Default.
	Logger *slog.Logger
}

// Peer is what a Monitor knows of one node.
type Peer struct {
	cluster.Peer
	// Run is the one that sent the report, or zero.
	Run cluster.RunID
	// Levels and Zone are what Run has said, or zero.
	Levels Levels
	Zone   cluster.Zone
	// Fresh is set for a live node that is heard within half of Config.Silence.
	Fresh bool
	// Unheard is set for a node that has not been heard, and is not yet taken for dead.
	Unheard bool
}

// Monitor sends and judges heartbeats. Its methods are safe for concurrent use,
// and none but Close blocks.
type Monitor struct {
	config  Config
	changed wake.Signal
	// urgent asks for heartbeats now, and doubt for another try at a peer that
	// the transport did not find.
	urgent, recheck wake.Signal
	stop, stopped   chan struct{}
	closeOnce       sync.Once

	mu           sync.Mutex
	own          ownReport
	serial       uint64
	peers        map[cluster.NodeID]*peer
	silenceClock silenceClock
}

// Start returns a running Monitor that watches nobody yet.
func Start(config Config) *Monitor {
	config.Interval = cmp.Or(config.Interval, DefaultInterval)
	config.Silence = cmp.Or(config.Silence, DefaultSilence)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	m := &Monitor{
		config:       config,
		changed:      wake.New(),
		urgent:       wake.New(),
		recheck:      wake.New(),
		stop:         make(chan struct{}),
		stopped:      make(chan struct{}),
		own:          ownReport{revision: 1, report: cluster.NodeReport{ListsSilent: true}},
		peers:        map[cluster.NodeID]*peer{},
		silenceClock: silenceClock{interval: config.Interval, silence: config.Silence, last: time.Now()},
	}
	config.Transport.Handle(cluster.TopicHeartbeat, m.receive)
	config.Transport.HandleUnreachable(m.noteUnreachable)
	go m.run()
	return m
}

// SetPeers names the nodes to exchange heartbeats with. It may name this one.
func (m *Monitor) SetPeers(nodes []cluster.NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.peers, func(node cluster.NodeID, _ *peer) bool { return !slices.Contains(nodes, node) })
	for _, node := range nodes {
		if m.peers[node] == nil && node != m.config.Transport.Self() {
			m.peers[node] = &peer{}
			m.urgent.Raise()
		}
	}
	m.peersChanged()
}

// Report sets what this node says of itself, but for whom it hears, and keeps the report's
// slices. A change of more than its positions, hole counts and explanations is sent at once.
func (m *Monitor) Report(report cluster.NodeReport) {
	m.mu.Lock()
	defer m.mu.Unlock()
	report.Silent, report.ListsSilent = m.own.report.Silent, true
	m.setReport(report)
}

func (m *Monitor) setReport(report cluster.NodeReport) {
	if m.own.set(report) {
		m.urgent.Raise()
		m.changed.Raise()
	}
}

// peersChanged tells the reader of Changed, and brings the report's list of silent peers up to date.
func (m *Monitor) peersChanged() {
	report := m.own.report
	report.Silent = nil
	for node, p := range m.peers {
		if !p.alive {
			report.Silent = append(report.Silent, node)
		}
	}
	slices.Sort(report.Silent)
	m.setReport(report)
	m.changed.Raise()
}

// Peers returns what is known of this node and every peer, in order of name. The
// reports' slices are shared and must not be changed.
func (m *Monitor) Peers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	peers := append(make([]Peer, 0, len(m.peers)+1), Peer{
		Peer: cluster.Peer{Node: m.config.Transport.Self(), Alive: true, Report: m.own.report},
		Run:  m.config.Run, Levels: m.config.Levels, Zone: m.config.Zone, Fresh: true,
	})
	for node, p := range m.peers {
		peers = append(peers, Peer{
			Peer: cluster.Peer{Node: node, Alive: p.alive, SilentFor: p.silentFor, Report: p.report},
			Run:  p.run, Levels: p.levels, Zone: p.zone,
			Fresh: p.alive && p.silentFor < m.config.Silence/2, Unheard: p.unheard(m.config.Silence),
		})
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Compare(a.Node, b.Node) })
	return peers
}

// Changed yields a value after a node has come, gone, or changed its report in more than
// its positions, hole counts and explanations. It is meant for one reader.
func (m *Monitor) Changed() <-chan struct{} { return m.changed }

// Close stops the heartbeats. With farewell the peers are told, and need not wait
// to find out.
func (m *Monitor) Close(farewell bool) {
	m.closeOnce.Do(func() {
		close(m.stop)
		<-m.stopped
		m.config.Transport.Handle(cluster.TopicHeartbeat, nil)
		m.config.Transport.HandleUnreachable(nil)
		if farewell {
			m.sendHeartbeats(everyone, true)
		}
	})
}

func (m *Monitor) run() {
	defer close(m.stopped)
	ticker := timing.NewTicker(m.config.Interval)
	defer ticker.Stop()
	var retry <-chan time.Time
	for {
		select {
		case <-ticker.C:
			m.age(time.Now())
			m.sendHeartbeats(everyone, false)
		case <-m.urgent:
			m.sendHeartbeats(everyone, false)
		case <-m.recheck:
			if retry == nil {
				retry = time.After(m.config.Interval / 5)
			}
		case <-retry:
			retry = nil
			m.sendHeartbeats((*peer).suspected, false)
		case <-m.stop:
			return
		}
	}
}

func everyone(*peer) bool { return true }

func (m *Monitor) sendHeartbeats(chosen func(*peer) bool, farewell bool) {
	payloads := map[cluster.NodeID][]byte{}
	m.mu.Lock()
	m.serial++
	for node, p := range m.peers {
		if !chosen(p) {
			continue
		}
		h := heartbeat{
			run: m.config.Run, serial: m.serial, revision: m.own.revision,
			heldRun: p.run, heldRevision: p.revision, farewell: farewell, levels: m.config.Levels, zone: m.config.Zone,
		}
		if p.holds != m.own.revision {
			h.report = m.own.encoding()
		}
		payloads[node] = h.encode()
	}
	m.mu.Unlock()
	for node, payload := range payloads {
		m.config.Transport.Send(node, cluster.TopicHeartbeat, payload)
	}
}

func (m *Monitor) age(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := m.silenceClock.advance(now)
	for _, p := range m.peers {
		if p.age(elapsed, m.silenceClock) {
			m.peersChanged()
		}
	}
}

func (m *Monitor) receive(message cluster.Message) {
	h, report, err := decodeHeartbeat(message.Payload)
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[message.From]
	if p == nil {
		return
	}
	if err != nil {
		if !p.unreadable {
			m.config.Logger.Warn("refusing a peer's heartbeats", "peer", message.From, "error", err)
		}
		p.unreadable = true
		return
	}
	run := p.run
	if p.hear(h, report, m.config.Run, time.Now()) {
		m.peersChanged()
	}
	if p.run != run {
		m.urgent.Raise()
	}
}

func (m *Monitor) noteUnreachable(node cluster.NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch p := m.peers[node]; {
	case p == nil || !p.alive:
	case p.noteUnreachable(time.Now(), m.config.Interval):
		m.peersChanged()
	default:
		m.recheck.Raise()
	}
}
