package storagemgr

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// NodeConfig describes a whole node. The first five fields are required.
type NodeConfig struct {
	// Name is the node's name, which is unique in its cluster.
	Name cluster.NodeID
	// Members includes Name. The first founds the cluster, once all of them are there with
	// empty folders and the same list. After that the ledger knows its members, and this
	// list only says whom a node with an empty folder should ask.
	Members []cluster.NodeID
	// Dir is the node's own folder. It is created if need be, and locked.
	Dir string
	// OpenTransport connects the node to its peers; see natsnet.Dialer. It is called once
	// the folder is locked, with Name and Logger. The node closes the result.
	OpenTransport func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error)
	// NewMachine is as in Config. Like Probe, Serving and Observer, it may be called before
	// OpenNode has returned.
	NewMachine func(*Replica) StateMachine

	// Partitions and Replicas matter only at founding. The defaults are 4, and 3 or the
	// number of members if that is lower.
	Partitions, Replicas int
	// Zone names the nodes that may fail together with this one; see csl.Config.
	Zone cluster.Zone
	// HoldLevel keeps the cluster's feature level from rising; see csl.Config.
	HoldLevel bool
	// ReserveSize is how many bytes of disk are set aside, so that Upkeep records and
	// healing go on when it is full. The default is 128 MiB.
	ReserveSize int64
	// FS is the disk. The default is the operating system's.
	FS vfs.FS

	// Probe and Serving are as in Config.
	Probe   func(ctx context.Context, a cluster.Assignment) error
	Serving func() error
	// Logger is used as it is, so it should name the node. The default is slog.Default,
	// with the node's name.
	Logger       *slog.Logger
	Observer     Observer
	Tuning       Tuning
	LedgerTuning csl.Tuning
}

// check finds what is wrong with a config before anything is opened.
func (c NodeConfig) check() error {
	if err := c.Name.Validate(); err != nil {
		return fmt.Errorf("storagemgr: NodeConfig.Name: %w", err)
	}
	if err := c.Zone.Validate(); err != nil {
		return fmt.Errorf("storagemgr: NodeConfig.Zone: %w", err)
	}
	for i, member := range c.Members {
		if err := member.Validate(); err != nil {
			return fmt.Errorf("storagemgr: NodeConfig.Members: %w", err)
		}
		if slices.Contains(c.Members[:i], member) {
			return fmt.Errorf("storagemgr: NodeConfig.Members names %s twice", member)
		}
	}
	switch {
	case !slices.Contains(c.Members, c.Name):
		return fmt.Errorf("storagemgr: NodeConfig.Members must include this node, %s", c.Name)
	case len(c.Members) > ledgerstate.MaxMembers:
		return fmt.Errorf("storagemgr: NodeConfig.Members has %d names, and the limit is %d", len(c.Members), ledgerstate.MaxMembers)
	case c.Dir == "":
		return errors.New("storagemgr: NodeConfig.Dir is empty")
	case c.OpenTransport == nil:
		return errors.New("storagemgr: NodeConfig.OpenTransport is nil")
	case c.NewMachine == nil:
		return errors.New("storagemgr: NodeConfig.NewMachine is nil")
	case c.Partitions < 0 || c.Partitions > ledgerstate.MaxPartitions:
		return fmt.Errorf("storagemgr: NodeConfig.Partitions is %d, and must be from 1 to %d", c.Partitions, ledgerstate.MaxPartitions)
	case c.Replicas < 0 || c.Replicas > len(c.Members):
		return fmt.Errorf("storagemgr: NodeConfig.Replicas is %d, and must be from 1 to the number of Members, %d", c.Replicas, len(c.Members))
	case c.ReserveSize < 0:
		return errors.New("storagemgr: NodeConfig.ReserveSize is negative")
	}
	if err := c.LedgerTuning.Validate(); err != nil {
		return fmt.Errorf("storagemgr: NodeConfig.LedgerTuning: %w", err)
	}
	if field := c.Tuning.negativeField(); field != "" {
		return fmt.Errorf("storagemgr: NodeConfig.Tuning.%s is negative", field)
	}
	return nil
}
