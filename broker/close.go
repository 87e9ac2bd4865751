package broker

import (
	"context"
	"errors"
)

// Close hands the node's primaries over, answers what is in flight, and lets go of
// the folder and the ports. The hand-over ends after three seconds, or with ctx.
// Cutting it short costs the cluster a failover and nothing else.
//
// Only the first call does anything. If the node has Failed, it returns the cause.
func (n *Node) Close(ctx context.Context) (err error) {
	n.closeOnce.Do(func() {
		if failure := n.storage.Err(); failure != nil {
			err, ctx = failure, ended()
		}
		n.logger.Info("stopping")
		err = errors.Join(err, n.closeParts(ctx))
		n.logger.Info("stopped")
	})
	return err
}

// kill tells nobody. It is also how a start that fails is undone.
func (n *Node) kill() (err error) {
	n.closeOnce.Do(func() {
		if n.network != nil {
			n.network.close()
		}
		err = n.closeParts(ended())
	})
	return err
}

// closeParts keeps HTTP up through the hand-over, so that /readyz turns clients away.
func (n *Node) closeParts(ctx context.Context) (err error) {
	close(n.stopping)
	if n.storage != nil {
		n.leaveJetStream(ctx)
		// The replicas stop first, so that the replies that they owe still have a way out.
		// The storage node's own Close returns this one's error again.
		_ = n.storage.Manager().Close(ctx)
		if n.jetStream != nil {
			n.jetStream.Close()
		}
		n.api.Close()
		n.engine.Close()
		err = n.storage.Close(ctx)
	}
	if n.network != nil {
		n.network.flush()
		n.network.close()
	}
	err = errors.Join(err, n.closeHTTP())
	n.metrics.Unregister()
	n.routines.Wait()
	return err
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
