package storagemgr

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// Node is a manager with everything that it needs: a locked folder, a disk reserve, a
// transport and a ledger. Its methods are safe for concurrent use.
type Node struct {
	// The parts, in the order in which they open. Each is nil until it has.
	lock      io.Closer
	transport *mutingTransport
	ledger    *csl.Ledger
	manager   *Manager

	failed    chan struct{}
	watching  sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// OpenNode starts a node, and returns without waiting for any other; Manager.Available
// says when it can serve. The same call founds a cluster, restarts a node, brings back
// one whose folder was wiped, and joins one that has been added.
//
// If it fails, it has closed whatever it opened. The error matches vfs.ErrLocked if the
// folder is in use, and one from OpenTransport or csl.Open is returned as it is.
func OpenNode(config NodeConfig) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if config.FS == nil {
		config.FS = vfs.OS()
	}
	if config.Logger == nil {
		config.Logger = slog.Default().With("node", config.Name)
	}
	n := &Node{failed: make(chan struct{})}
	if err := n.open(config); err != nil {
		if closeErr := n.Close(endedContext()); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
		return nil, err
	}
	n.watching.Go(func() {
		<-n.ledger.Done()
		if n.Err() != nil {
			close(n.failed)
		}
	})
	return n, nil
}

func (n *Node) open(c NodeConfig) error {
	lock, err := lockFolder(c.FS, c.Dir)
	if err != nil {
		return err
	}
	n.lock = lock

	transport, err := c.OpenTransport(c.Name, c.Logger)
	if err != nil {
		return err
	}
	if transport == nil {
		return errors.New("storagemgr: NodeConfig.OpenTransport returned no transport")
	}
	n.transport = &mutingTransport{TransportCloser: transport}

	reserve, err := filestore.NewReserve(c.FS, c.Dir, c.ReserveSize)
	if err != nil {
		return fmt.Errorf("set the disk's reserve aside in %s: %w", c.Dir, err)
	}
	members := make([]csl.Member, len(c.Members))
	for i, name := range c.Members {
		members[i].Node = name
	}
	n.ledger, err = csl.Open(csl.Config{
		Node: c.Name, Members: members, Dir: c.Dir, FS: reserve.FS(), Transport: n.transport,
		Partitions: c.Partitions, Replicas: c.Replicas, Zone: c.Zone, HoldLevel: c.HoldLevel,
		Logger: c.Logger, Tuning: c.LedgerTuning,
	})
	if err != nil {
		return err
	}
	n.manager, err = Open(Config{
		Dir: c.Dir, Reserve: reserve, Ledger: n.ledger, Transport: n.transport, NewMachine: c.NewMachine,
		Probe: c.Probe, Serving: c.Serving, Logger: c.Logger, Observer: c.Observer, Tuning: c.Tuning,
	})
	return err
}

func lockFolder(disk vfs.FS, dir string) (lock io.Closer, err error) {
	err = vfs.MkdirAll(disk, dir)
	if err == nil {
		lock, err = disk.Lock(filepath.Join(dir, "lock"))
	}
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fmt.Errorf("the folder %s is %w; stop that, or give this node its own Dir", dir, vfs.ErrLocked)
	case err != nil:
		return nil, fmt.Errorf("cannot use Dir %s: %w", dir, err)
	}
	return lock, nil
}

// Manager returns the node's storage manager.
func (n *Node) Manager() *Manager { return n.manager }

// Ledger returns the node's ledger, which adds members and partitions and moves replicas.
func (n *Node) Ledger() *csl.Ledger { return n.ledger }

// Failed is closed if the node cannot go on, for example because it has been removed from
// its cluster, or its folder is another cluster's. Err then says why, and the node should
// be closed. Trouble that may pass, such as a disk error or a lost majority, is no failure.
func (n *Node) Failed() <-chan struct{} { return n.failed }

// Err returns why the node has failed, or nil; see csl.Ledger.Err.
func (n *Node) Err() error {
	if err := n.ledger.Err(); !errors.Is(err, csl.ErrClosed) {
		return err
	}
	return nil
}

// Close hands the node's primaries over, closes the manager, the ledger and the transport,
// and unlocks the folder. To act after the replicas have stopped and while the transport
// is still open, call Manager.Close first. If that leaves a stuck replica behind, the
// folder stays locked until the replica has closed, since it may yet write there.
//
// If ctx has already ended, or the node has failed, it stops as in a crash: it sends its
// peers nothing more. That costs the cluster a failover and nothing else. Later calls
// wait for the first, and return its result.
func (n *Node) Close(ctx context.Context) error {
	n.closeOnce.Do(func() { n.closeErr = n.closeParts(ctx) })
	return n.closeErr
}

func (n *Node) closeParts(ctx context.Context) error {
	if n.ledger != nil && n.Err() != nil {
		ctx = endedContext()
	}
	if n.transport != nil && ctx.Err() != nil {
		n.transport.muted.Store(true)
	}
	var errs []error
	stuck := false
	if n.manager != nil {
		err := n.manager.Close(ctx)
		errs, stuck = append(errs, err), err != nil
	}
	if n.ledger != nil {
		errs = append(errs, n.ledger.Close(ctx))
	}
	n.watching.Wait()
	if n.transport != nil {
		errs = append(errs, n.transport.Close())
	}
	if stuck {
		go func() {
			<-n.manager.ended
			_ = n.lock.Close() // nobody is left to tell
		}()
	} else if n.lock != nil {
		errs = append(errs, n.lock.Close())
	}
	return errors.Join(errs...)
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// mutingTransport drops what is sent once it is muted.
type mutingTransport struct {
	cluster.TransportCloser
	muted atomic.Bool
}

func (t *mutingTransport) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	if !t.muted.Load() {
		t.TransportCloser.Send(to, topic, parts...)
	}
}
