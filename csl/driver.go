package csl

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/internal/timing"
)

const (
	// Past these bounds a peer's message is dropped, as the network might have done.
	inboxLength     = 1024
	bulkInboxLength = 2
	// maxBackoff caps the wait between attempts to open a ledger that has failed.
	maxBackoff = 2 * time.Second
	// handOverLimit is how long a closing leader waits for another to take over.
	handOverLimit = time.Second
)

// driver is the one goroutine that owns a node's ledger. It is in one of three
// conditions: failed (no journal), waiting to join (a journal and no raftNode), or
// joined.
type driver struct {
	config  Config
	log     *slog.Logger
	runID   cluster.RunID
	folder  journal.Folder
	monitor *liveness.Monitor
	summary *sharedSummary
	// peers is what the monitor said at its last change or the last tick.
	peers []liveness.Peer
	// cuts follows the links that peers show to be cut.
	cuts  ledgerstate.Links
	clock timing.Clock

	greetings, inbox, bulkInbox chan cluster.Message
	proposals                   proposals
	discovery                   discovery
	logLimit                    rate.Sometimes

	journal  *journal.Journal
	identity journal.Identity
	// opened is higher than every serial that the journal had before this run. If a peer
	// has seen another run reach it, the folder has gone back in time.
	opened   uint64
	raftNode *raftNode

	fault   error
	backoff time.Duration
	retryAt time.Duration
}

func newDriver(config Config, run cluster.RunID, l *Ledger) *driver {
	d := &driver{
		config:    config,
		log:       config.Logger,
		runID:     run,
		folder:    journal.Folder{Disk: config.FS, Dir: config.Dir},
		monitor:   l.monitor,
		summary:   l.summary,
		clock:     timing.NewClock(2 * config.Tuning.tick()),
		greetings: make(chan cluster.Message, inboxLength),
		inbox:     make(chan cluster.Message, inboxLength),
		bulkInbox: make(chan cluster.Message, bulkInboxLength),
		proposals: proposals{incoming: l.requests},
		discovery: discovery{contacts: map[cluster.NodeID]*contact{}},
		logLimit:  rate.Sometimes{Interval: 10 * time.Second},
	}
	for topic, inbox := range d.inboxes() {
		config.Transport.Handle(topic, func(m cluster.Message) {
			select {
			case inbox <- m:
			default:
			}
		})
	}
	return d
}

func (d *driver) inboxes() map[cluster.Topic]chan cluster.Message {
	return map[cluster.Topic]chan cluster.Message{
		cluster.TopicDiscovery: d.greetings, cluster.TopicLedger: d.inbox, cluster.TopicLedgerBulk: d.bulkInbox,
	}
}

// run returns why the ledger stopped, and any error in stopping.
func (d *driver) run(closing <-chan context.Context) (reason, err error) {
	ticker := timing.NewTicker(d.config.Tuning.tick())
	defer ticker.Stop()
	// leaving is set by Close, and ends when the hand-over is given up.
	var leaving context.Context
	var giveUp <-chan struct{}
	step := d.tick
	for {
		if err := d.runStep(step); err != nil {
			d.log.Error("the ledger has stopped", "error", err)
			d.fault = err
			return err, d.shutDown(true)
		}
		if leaving != nil && (leaving.Err() != nil || d.raftNode == nil || !d.raftNode.handingOver()) {
			return ErrClosed, d.shutDown(true)
		}
		select {
		case m := <-d.greetings:
			step = func() error { return d.receiveGreeting(m) }
		case m := <-d.inbox:
			step = func() error { return d.receiveWaiting(m) }
		case m := <-d.bulkInbox:
			step = func() error { return d.receiveEnvelope(m) }
		case r := <-d.proposals.accepting():
			step = func() error { d.proposals.accept(r); return nil }
		case <-d.monitor.Changed():
			step = d.observe
		case <-ticker.C:
			step = d.tick
		case <-d.raftNode.campaignTimer():
			step = d.observe
		case <-giveUp:
			step = d.observe
		case ctx := <-closing:
			if ctx.Err() != nil {
				return ErrClosed, d.shutDown(false)
			}
			var cancel context.CancelFunc
			leaving, cancel = context.WithTimeout(ctx, handOverLimit)
			defer cancel()
			giveUp, step = leaving.Done(), d.beginStop
		}
	}
}

// runStep runs one step and does all that follows from it. It returns only errors that
// are final. Any other closes the journal, to be opened again later. That goes for a
// panic too: Raft panics when its state is inconsistent, and the remedy is to start
// again from what is synced.
func (d *driver) runStep(step func() error) error {
	d.clock.Advance()
	err := panics.Catch(step)
	if err == nil && d.raftNode != nil {
		err = panics.Catch(d.raftNode.advance)
	}
	var rewound rewoundError
	if errors.As(err, &rewound) {
		err = panics.Catch(func() error { return d.startOver(rewound.why, true) })
	}
	if final(err) {
		return err
	}
	if err != nil {
		d.fail(err)
	}
	d.publish()
	d.proposals.deliver()
	return nil
}

func (d *driver) fail(cause error) {
	d.logLimit.Do(func() { d.log.Error("the ledger has failed, and will be opened again", "error", cause) })
	_ = d.release() // the files are read afresh, so nothing rests on how they closed
	if d.clock.Now() > d.retryAt+2*maxBackoff {
		d.backoff = 0
	}
	d.fault, d.retryAt = cause, d.clock.Now()+d.backoff
	d.backoff = min(2*d.backoff+d.config.Tuning.tick(), maxBackoff)
}

// release stops Raft and closes the journal.
func (d *driver) release() (err error) {
	if d.raftNode != nil {
		d.raftNode.election.timer.Stop()
	}
	if d.journal != nil {
		err = d.journal.Close()
	}
	d.raftNode, d.journal = nil, nil
	return err
}

func (d *driver) shutDown(gracefully bool) error {
	for topic := range d.inboxes() {
		d.config.Transport.Handle(topic, nil)
	}
	d.monitor.Close(gracefully)
	var err error
	if gracefully && d.fault == nil && d.raftNode != nil {
		err = d.raftNode.saveCommit()
	}
	err = errors.Join(err, d.release())
	n := *d.summary.load()
	n.view.Connected, n.view.Waiting = false, ErrClosed.Error()
	if d.fault != nil {
		n.view.Waiting = d.fault.Error()
	}
	d.summary.store(n)
	return err
}

func (d *driver) tick() error {
	if d.journal == nil {
		if d.clock.Now() < d.retryAt {
			return d.observe()
		}
		if err := d.open(); err != nil {
			return err
		}
	}
	if d.raftNode != nil {
		d.raftNode.tick()
	}
	d.proposals.forgetAbandoned()
	return errors.Join(d.observe(), d.discover())
}

func (d *driver) observe() error {
	d.peers = d.monitor.Peers()
	d.cuts.Observe(reportsOf(d.peers), d.clock.Now(), d.config.Tuning.timings())
	if d.raftNode != nil {
		d.raftNode.observe()
	}
	return nil
}

func (d *driver) beginStop() error {
	if d.raftNode != nil {
		d.raftNode.stopping = true
	}
	return d.observe()
}

// receiveWaiting takes m and those behind it, so that they share one sync.
func (d *driver) receiveWaiting(m cluster.Message) error {
	err := d.receiveEnvelope(m)
	for waiting := len(d.inbox); waiting > 0 && err == nil; waiting-- {
		err = d.receiveEnvelope(<-d.inbox)
	}
	return err
}

// peer returns the zero Peer for a node that is not watched.
func (d *driver) peer(node cluster.NodeID) liveness.Peer {
	for _, p := range d.peers {
		if p.Node == node {
			return p
		}
	}
	return liveness.Peer{}
}

func (d *driver) refuse(from cluster.NodeID, cause error) {
	d.logLimit.Do(func() { d.log.Warn("refusing a ledger message", "peer", from, "error", cause) })
}
