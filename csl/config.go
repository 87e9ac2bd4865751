package csl

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Member names a node.
type Member struct {
	Node cluster.NodeID
	// Address is for whoever sets up the transport. The ledger only stores it.
	Address string
}

// Config describes one node's Ledger.
type Config struct {
	// Node is this node's name, and the transport's.
	Node cluster.NodeID
	// Members includes Node. The first founds the cluster, once all of them are
	// there with empty folders and the same list. After that the ledger knows its
	// members, and this list only says whom a node with no ledger should ask.
	Members []Member
	// Dir is the node's folder. The ledger keeps its files in Dir/ledger. The caller
	// sees to it that only one process uses the folder.
	Dir string
	// FS is the disk. The default is the operating system's.
	FS vfs.FS
	// Transport reaches the other nodes. The Ledger binds it to the cluster, and
	// takes its unreachable hints and all topics but the partitions'.
	Transport cluster.Transport
	// Partitions and Replicas matter only at founding. The defaults are 4, and 3 or
	// the number of members if that is lower. See AddPartition and SetReplicas.
	Partitions, Replicas int
	// Zone is this node's. From feature level 2, each partition's replicas and the ledger's
	// voters are spread over the zones. It may differ from one start to the next.
	Zone cluster.Zone
	// HasStores says that the node holds replicas. Such a node has been in a cluster,
	// so it never helps to found one. Open finds those in Dir/partitions by itself: set
	// this only if they are kept somewhere else.
	HasStores bool
	// HoldLevel keeps the cluster's feature level from rising while this node runs, so
	// that every member can still go back to an older build. It does not lower the level,
	// and a new cluster starts at the newest that its members understand all the same.
	HoldLevel bool
	// Logger is used as it is, so it should name the node. The default is slog.Default.
	Logger *slog.Logger
	Tuning Tuning

	// newestLevel lets a test act as an older build. The default is cluster.NewestLevel.
	newestLevel cluster.Level
}

// Tuning holds settings that few but tests need. A zero field takes its default.
// All members should have the same. None of them affects safety.
type Tuning struct {
	// Heartbeat is the time between heartbeats. Default 50 ms.
	Heartbeat time.Duration
	// Silence is how long a node may go unheard before it is replaced as primary
	// and as the ledger's leader. Default 800 ms.
	Silence time.Duration
	// Patience is how long a live primary may make no progress, and how long a link may be
	// cut before primaries and the ledger's leadership move away from it. Default 2 s.
	Patience time.Duration
	// Steady is how long no node must have come or gone before rebalancing starts.
	// Default 30 s.
	Steady time.Duration
	// CompactAfter is how many entries the log takes between snapshots. Default 4096.
	CompactAfter int
}

// tick is the period of the ledger's own clock, and of Raft's heartbeats.
func (t Tuning) tick() time.Duration { return 2 * t.Heartbeat }

func (t Tuning) timings() ledgerstate.Timings {
	return ledgerstate.Timings{Patience: t.Patience, Steady: t.Steady}
}

func (t Tuning) withDefaults() Tuning {
	t.Heartbeat = cmp.Or(t.Heartbeat, liveness.DefaultInterval)
	t.Silence = cmp.Or(t.Silence, liveness.DefaultSilence)
	t.CompactAfter = cmp.Or(t.CompactAfter, 4096)
	return t
}

// Validate reports what Open would refuse in t.
func (t Tuning) Validate() error {
	t = t.withDefaults()
	switch {
	case t.Heartbeat < time.Millisecond || t.Silence < 2*t.Heartbeat:
		return fmt.Errorf("a Heartbeat of %v and a Silence of %v: the first must be at least 1ms, and the second at least twice that", t.Heartbeat, t.Silence)
	case t.Patience < 0 || t.Steady < 0 || t.CompactAfter < 0:
		return errors.New("the ledger's tuning must not be negative")
	}
	return nil
}

// complete returns the config with its defaults, or says what is wrong with it.
func (c Config) complete() (Config, error) {
	c.Members = slices.Clone(c.Members)
	c.Partitions = cmp.Or(c.Partitions, 4)
	c.Replicas = cmp.Or(c.Replicas, min(3, len(c.Members)))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.newestLevel = cmp.Or(c.newestLevel, cluster.NewestLevel)
	if c.FS == nil {
		c.FS = vfs.OS()
	}
	c.Tuning = c.Tuning.withDefaults()

	if err := cmp.Or(c.Node.Validate(), c.Zone.Validate(), c.Tuning.Validate()); err != nil {
		return c, err
	}
	switch {
	case c.Dir == "":
		return c, errors.New("the ledger needs a folder")
	case c.Transport == nil || c.Transport.Self() != c.Node:
		return c, fmt.Errorf("the ledger needs the transport of node %s", c.Node)
	case !slices.Contains(c.names(), c.Node):
		return c, fmt.Errorf("node %s is not among the members %v", c.Node, c.names())
	}
	for _, m := range c.Members {
		if err := m.validate(); err != nil {
			return c, err
		}
	}
	_, err := ledgerstate.Found(c.founding(1))
	return c, err
}

func (m Member) validate() error {
	if err := m.Node.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if !utf8.ValidString(m.Address) {
		return fmt.Errorf("%w: the address of %s is not UTF-8", ErrRefused, m.Node)
	}
	return nil
}

func (c Config) names() []cluster.NodeID {
	names := make([]cluster.NodeID, len(c.Members))
	for i, m := range c.Members {
		names[i] = m.Node
	}
	return names
}

func (c Config) founding(id cluster.ID) ledgerstate.Founding {
	f := ledgerstate.Founding{Cluster: id, Partitions: c.Partitions, Replicas: c.Replicas}
	for _, m := range c.Members {
		f.Members = append(f.Members, ledgerstate.Founder{Node: m.Node, Address: m.Address})
	}
	return f
}
