package procs

import (
	"context"
	"errors"
	"net"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
)

// Links is the network between a splittable cluster's nodes: a proxy before each
// node's peer port. A cut link goes silent and closes nothing, as a real split does.
type Links struct {
	mu  sync.Mutex
	cut map[link]bool
	// changed is closed, and replaced, when the links are mended.
	changed chan struct{}

	ctx      context.Context
	cancel   context.CancelFunc
	routines sync.WaitGroup
}

type link struct{ from, to cluster.NodeID }

// Cut stops what one node sends to another, in that direction only.
func (l *Links) Cut(from, to cluster.NodeID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut[link{from, to}] = true
}

// Mend undoes every Cut.
func (l *Links) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.cut)
	close(l.changed)
	l.changed = make(chan struct{})
}

// awaitOpen waits until the link is not cut, or ctx is done.
func (l *Links) awaitOpen(ctx context.Context, which link) {
	for ctx.Err() == nil {
		l.mu.Lock()
		cut, changed := l.cut[which], l.changed
		l.mu.Unlock()
		if !cut {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (l *Links) serve(node cluster.NodeID, address, target string) error {
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancel(context.Background())
		l.cut, l.changed = make(map[link]bool), make(chan struct{})
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(l.ctx, func() { _ = listener.Close() })
	l.routines.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			l.routines.Go(func() { l.relay(caller, node, target) })
		}
	})
	return nil
}

// serverName finds the caller's node in the INFO that opens a route.
var serverName = regexp.MustCompile(`"server_name":"(n\d+)`)

func (l *Links) relay(caller net.Conn, node cluster.NodeID, target string) {
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })

	var name atomic.Value
	name.Store(cluster.NodeID(""))
	l.routines.Go(func() {
		defer cancel()
		l.copyStream(ctx, caller, callee, func([]byte) link { return link{node, name.Load().(cluster.NodeID)} })
	})
	l.copyStream(ctx, callee, caller, func(b []byte) link {
		if name.Load() == cluster.NodeID("") {
			if match := serverName.FindSubmatch(b); match != nil {
				name.Store(cluster.NodeID(match[1]))
			}
		}
		return link{name.Load().(cluster.NodeID), node}
	})
}

// copyStream copies until either end fails. The end of the stream waits for the link too.
func (l *Links) copyStream(ctx context.Context, to, from net.Conn, linkOf func([]byte) link) {
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		l.awaitOpen(ctx, linkOf(buffer[:n]))
		if _, err := to.Write(buffer[:n]); errors.Join(readErr, err) != nil {
			return
		}
	}
}

func (l *Links) close() {
	if l.cancel != nil {
		l.cancel()
	}
	l.routines.Wait()
}
